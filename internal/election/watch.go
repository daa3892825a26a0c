package election

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"
)

const pollingMessage = "Cannot watch the lease; a standby polls for it, so a hand-over takes longer"

// watchBackoff spaces out watches that end soon after they begin.
var watchBackoff = wait.Backoff{Duration: time.Second, Factor: 2, Jitter: 0.2, Steps: math.MaxInt32, Cap: 30 * time.Second}

// WatchFunc starts a watch of one Lease. The first event is its present state.
type WatchFunc func(context.Context) (watch.Interface, error)

// WatchLease returns a WatchFunc that needs only the watch verb on that Lease.
func WatchLease(cfg *rest.Config, lease metav1.ObjectMeta) (WatchFunc, error) {
	cfg = rest.AddUserAgent(rest.CopyConfig(cfg), "leader-election")
	cfg.Timeout = 0 // It would end every watch.
	client, err := coordinationclient.NewForConfig(cfg)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) (watch.Interface, error) {
		return client.Leases(lease.Namespace).Watch(ctx, metav1.ListOptions{
			// A Role with resourceNames allows only a watch that names the Lease.
			FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, lease.Name).String(),
			// An old state does no harm, since the elector reads the Lease itself.
			ResourceVersion: "0",
		})
	}, nil
}

// watchForRelease sends on released whenever the Lease has no holder, until ctx
// ends. The elector polls all the time, so a broken watch costs only speed.
func (e *Elector) watchForRelease(ctx context.Context, released chan<- struct{}) {
	log := e.cfg.Log.WithValues("lock", e.Describe())
	if e.cfg.Watch == nil {
		log.Info(pollingMessage, "cause", "the lock is a custom one")
		return
	}
	var logged sync.Once
	delay := watchBackoff.DelayWithReset(clock.RealClock{}, 2*watchBackoff.Cap)
	_ = delay.Until(ctx, true, false, func(ctx context.Context) (bool, error) {
		if err := e.watchOnce(ctx, released); err != nil && ctx.Err() == nil {
			logged.Do(func() { log.Info(pollingMessage, "cause", err.Error()) })
		}
		return false, nil
	})
}

// watchOnce returns nil when the API server ends a watch that has worked.
func (e *Elector) watchOnce(ctx context.Context, released chan<- struct{}) error {
	watcher, err := e.cfg.Watch(ctx)
	if err != nil {
		return err
	}
	defer watcher.Stop()
	defer context.AfterFunc(ctx, watcher.Stop)()

	// client-go turns some failures to connect into a watch with no events.
	err = errors.New("the watch ended before its first event")
	for event := range watcher.ResultChan() {
		if event.Type == watch.Error {
			return apierrors.FromObject(event.Object)
		}
		err = nil
		// A deleted Lease is not a released one: its holder is still at work.
		lease, isLease := event.Object.(*coordinationv1.Lease)
		if isLease && event.Type != watch.Deleted && ptr.Deref(lease.Spec.HolderIdentity, "") == "" {
			select {
			case released <- struct{}{}:
			default:
			}
		}
	}
	return err
}
