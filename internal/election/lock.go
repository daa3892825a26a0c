package election

import (
	"context"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/retry"
)

type (
	record    = resourcelock.LeaderElectionRecord
	writeFunc = func(context.Context, record) error
)

// lock stands between client-go's elector and the real lock, and so knows
// whether the lease is ours and since when. The elector uses it, and after the
// elector has ended, release does.
type lock struct {
	resourcelock.Interface
	// duration is that of the lease, in whole seconds.
	duration time.Duration

	// Run sets these before the first call.
	runCtx   context.Context
	stopping func() bool

	// taking is a mutex, held during a write that would take the lease. It is a
	// channel, because a fake clock stands still while a sync.Mutex is awaited.
	taking chan struct{}
	// mayBeOurs is set by such a write, unless it is known to have been refused.
	mayBeOurs bool
	// renewed is the RenewTime of the last write that succeeded, or nil.
	renewed atomic.Pointer[time.Time]
}

func newLock(inner resourcelock.Interface, duration time.Duration) *lock {
	return &lock{Interface: inner, duration: duration, taking: make(chan struct{}, 1)}
}

// held reports whether the lease has been won.
func (l *lock) held() bool { return l.renewed.Load() != nil }

// renewedAt may be called only once the lease has been won.
func (l *lock) renewedAt() time.Time { return *l.renewed.Load() }

// Get makes every renewal visible. The elector counts a lease's duration from
// the last change of the raw record, which holds only whole seconds. It would
// miss a second renewal within one second, and take the lease too early.
func (l *lock) Get(ctx context.Context) (*record, []byte, error) {
	current, raw, err := l.Interface.Get(ctx)
	if err != nil {
		return nil, nil, err
	}
	return current, strconv.AppendInt(slices.Clone(raw), int64(current.RenewTime.Nanosecond()), 10), nil
}

func (l *lock) Create(ctx context.Context, r record) error {
	return l.write(ctx, r, l.Interface.Create)
}

func (l *lock) Update(ctx context.Context, r record) error {
	return l.write(ctx, r, l.Interface.Update)
}

// write renews the lease if it is held, and otherwise tries to take it.
func (l *lock) write(ctx context.Context, r record, write writeFunc) error {
	if l.held() {
		return l.send(ctx, r, write)
	}
	l.taking <- struct{}{}
	defer func() { <-l.taking }()
	if ctx.Err() != nil || l.stopping() {
		return context.Canceled
	}
	// This write is not cancelled with the elector. It could still take effect
	// after we had looked, and leave the lease with a process that has gone.
	err := l.send(l.runCtx, r, write)
	l.mayBeOurs = l.mayBeOurs || !lostRace(err)
	return err
}

// send counts a renewal from the record's own time, not from the request. When a
// reply is lost, client-go sends the same record again. A standby sees no change
// in that, and still counts from the first write.
func (l *lock) send(ctx context.Context, r record, write writeFunc) error {
	r.LeaseDurationSeconds = int(l.duration / time.Second) // client-go rounds down.
	err := write(ctx, r)
	if err == nil {
		l.renewed.Store(&r.RenewTime.Time)
	}
	return err
}

// cancelUnlessHeld cancels the elector if it has not won, and reports whether it
// did. It waits for a write that is under way, and write starts none after the
// cancellation, so a cancelled elector never wins.
func (l *lock) cancelUnlessHeld(cancel context.CancelFunc) bool {
	l.taking <- struct{}{}
	defer func() { <-l.taking }()
	if l.held() {
		return false
	}
	cancel()
	return true
}

// release clears the lease if it is ours or, if keepFor is not 0, makes it
// expire after that time. The update is conditional on the read before it, so it
// cannot touch a successor's lease.
func (l *lock) release(ctx context.Context, keepFor time.Duration) (released bool, err error) {
	if !l.mayBeOurs {
		return false, nil
	}
	if err := ctx.Err(); err != nil {
		return false, err // A custom lock may ignore its context.
	}
	try := func() error {
		current, _, err := l.Interface.Get(ctx)
		if err != nil || current.HolderIdentity != l.Identity() {
			return err
		}
		now := metav1.Now()
		last := record{LeaderTransitions: current.LeaderTransitions, LeaseDurationSeconds: 1, AcquireTime: now, RenewTime: now}
		if keepFor > 0 {
			last = *current
			last.LeaseDurationSeconds, last.RenewTime = int(keepFor/time.Second), now
		}
		err = l.Interface.Update(ctx, last)
		released = err == nil
		return err
	}
	// RetryOnConflict drops a context's error, so the last error is kept here.
	_ = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		err = try()
		return err
	})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return released, err
}
