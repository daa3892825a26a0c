package relay

import (
	"context"
	"errors"

	ctrl "sigs.k8s.io/controller-runtime"
)

// SetupWithManager adds the relay's two loops to a manager.
func (r *Relay) SetupWithManager(mgr ctrl.Manager) error {
	return errors.Join(mgr.Add(&leaderLoop{r}), mgr.Add(&standbyLoop{r}))
}

type leaderLoop struct{ relay *Relay }

func (l *leaderLoop) Start(ctx context.Context) error { l.relay.lead(ctx); return nil }
func (*leaderLoop) NeedLeaderElection() bool          { return true }

type standbyLoop struct{ relay *Relay }

func (l *standbyLoop) Start(ctx context.Context) error { l.relay.standBy(ctx); return nil }
func (*standbyLoop) NeedLeaderElection() bool          { return false }
