package manager_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta/testrestmapper"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"

	"github.com/lastcall-k8s/lastcall/internal/sleep"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/manager"
)

func job() *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "system", Name: "job"}}
}

// newSlowAPIRig has an API server that takes a while to create a [job].
func newSlowAPIRig(t *testing.T, lease *lease, answerIn time.Duration) *rig {
	opts := lease.options("old")
	opts.Client.Mapper = testrestmapper.TestOnlyStaticRESTMapper(clientgoscheme.Scheme)
	return newRigWith(t, func(req *http.Request) (*http.Response, error) {
		if sleep.For(req.Context(), answerIn) != nil {
			return nil, req.Context().Err()
		}
		return serves(job())(req)
	}, opts, manager.Options{})
}

// writingRig has a runnable that creates a [job]. The channel gives the write's error.
func writingRig(t *testing.T, lease *lease, leader bool, answerIn, limit time.Duration) (*rig, <-chan error) {
	r := newSlowAPIRig(t, lease, answerIn)
	wrote := make(chan error, 1)
	r.add(worker{"writer", leader, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		wrote <- r.GetClient().Create(ctx, job())
		return nil
	}})
	return r.start(), wrote
}

func TestWriteAtTheSignal(t *testing.T) {
	const ms = time.Millisecond
	for name, tc := range map[string]struct {
		leader                bool
		answerIn, limit, exit time.Duration
		err                   error
		holder                string
	}{
		"is answered under the lease":     {true, 700 * ms, time.Hour, 700 * ms, nil, ""},
		"with no answer keeps the lease":  {true, time.Hour, time.Hour, time.Second, context.Canceled, "old"},
		"keeps its own deadline":          {true, time.Hour, 300 * ms, 300 * ms, context.DeadlineExceeded, "old"},
		"of other work is cancelled then": {false, time.Hour, time.Hour, 0, context.Canceled, ""},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			lease := newLease()
			r, wrote := writingRig(t, lease, tc.leader, tc.answerIn, tc.limit)
			if r.signal(); tc.exit > 0 {
				time.Sleep(tc.exit - ms)
				lease.wantHolder(t, "old")
			}
			r.exitsCleanlyAfter(tc.exit)
			if err := <-wrote; !errors.Is(err, tc.err) {
				t.Errorf("the write returned %v, want %v", err, tc.err)
			}
			lease.wantHolder(t, tc.holder)
		})
	}
}

func TestLostLeaseCancelsAWriteAtOnce(t *testing.T) {
	onFakeClock(t, "just after the signal", func(t *testing.T) {
		const lead = 200 * time.Millisecond
		lease := newLease()
		r, wrote := writingRig(t, lease, true, time.Hour, time.Hour)
		lease.giveTo("new")
		time.Sleep(lossTakes - lead)
		r.signal()
		if err := <-wrote; err == nil || time.Since(r.since) != lead {
			t.Errorf("the write returned %v after %s", err, time.Since(r.since))
		}
	})
}

// A program may keep the values of a leader's context for a last write, in a hook
// or after Start. Nothing cancels such a write on the stock manager.
func TestWriteOnAContextThatOutlivesLeaderWorkIsNotCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, kept := newSlowAPIRig(t, newLease(), 2*time.Second), make(chan context.Context, 1)
		r.add(worker{"leader", true, func(ctx context.Context) error {
			kept <- context.WithoutCancel(ctx)
			return nil
		}}).start()
		ctx := <-kept
		write := func(context.Context) error { return r.GetClient().Create(ctx, job()) }
		r.add(hook("last write", write)).signal().exitsCleanlyAfter(2 * time.Second)
		expect.NoError(t, write(ctx))
	})
}
