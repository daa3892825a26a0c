package flush

import (
	"context"
	"errors"
	"strings"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

// member lets the manager register a hook or a queue as soon as it is added.
type member = window.Member

// Runnable gives a manager, or serve.Run, the cleanup of state that belongs to no
// server, or the function of [OnFailure].
type Runnable struct{ member }

// NewRunnable returns a runnable for mgr.Add that calls state's OnShutdown at
// the signal, on every replica. Reports use the name. A blank name or nil state
// is an error from Add or Start.
func NewRunnable(name string, state AppShutdown) *Runnable {
	part := window.StatePart(name, state)
	if strings.TrimSpace(name) == "" {
		part.Err = errors.New("flush.NewRunnable: the name is empty")
	}
	return &Runnable{window.NewMember(part)}
}

// Start blocks until ctx ends. Under lastcall's manager or serve.Run that is all,
// because they run the hook. Anywhere else it then runs the hook itself, under the
// ceiling that LASTCALL_GRACE_PERIOD gives.
func (r *Runnable) Start(ctx context.Context) error { return window.PartOf(r).Start(ctx) }

// NeedLeaderElection returns false: a standby has state too.
func (*Runnable) NeedLeaderElection() bool { return false }
