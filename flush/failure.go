package flush

import (
	"context"
	"errors"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

// OnFailure returns a part for mgr.Add or serve.Run. When the program stops because
// of a failure (a part's error or panic, a failed start, a lost lease), f gets the
// cause, once. It is not called when the signal came first.
//
// f is guarded like a hook, and the queues accept messages until it has returned. So
// it can send the alert about the failure. After a failed start or a lost lease, f
// and the queues have at most 2 s together.
func OnFailure(f func(ctx context.Context, cause error)) *Runnable {
	part := &window.Part{Name: "OnFailure", OnFailure: f}
	if f == nil {
		part.Err = errors.New("flush.OnFailure: the function is nil")
	}
	return &Runnable{window.NewMember(part)}
}
