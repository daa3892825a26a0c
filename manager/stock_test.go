package manager_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/flushtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/memnet"
	"github.com/lastcall-k8s/lastcall/manager"
	"github.com/lastcall-k8s/lastcall/webhookserver"
)

func newStock(t *testing.T, opts ctrl.Options) ctrl.Manager { return offline(t, ctrl.NewManager, opts) }

func TestOnAStockManagerCeilingsAddUpAndLossesAreLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log logtest.Log
		sink := &flushtest.Sink[string]{}
		sink.SetError(errBroken)
		queue, err := flush.NewQueue("alerts", sink, flush.QueueOptions{Logger: log.Logger()})
		expect.NoError(t, err)
		expect.NoError(t, queue.Send("lost"))
		mgr := newStock(t, ctrl.Options{})
		expect.NoError(t, mgr.Add(queue))
		expect.NoError(t, mgr.Add(webhookserver.NewWithState(
			webhookserver.Options{Name: "web", PlainHTTP: true, Listener: memnet.Listen(), Logger: log.Logger()},
			flush.ShutdownFunc(hangs(t)))))

		if took, err := runAndSignal(t, mgr); err != nil || took < 2*ceiling-slack || took > 2*(ceiling+slack) {
			t.Errorf("Start returned %v after %s", err, took)
		}
		if len(log.Errors("1 message(s) abandoned", "alerts")) != 1 || len(log.Errors("overran", "web")) != 1 {
			t.Errorf("the log is\n%s", &log)
		}
	})
}

func TestOnAStockManagerHooksRunOnAStandbyAndOnFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease, ran := newLease(), newMoment()
		lease.giveTo("other")
		mgr := newStock(t, lease.options("standby"))
		expect.NoError(t, mgr.Add(hook("cleanup", ran.mark)))
		expect.NoError(t, mgr.Add(worker{"fragile", false, func(context.Context) error {
			time.Sleep(time.Millisecond)
			return errBroken
		}}))
		if _, err := runAndSignal(t, mgr); !errors.Is(err, errBroken) || !happened(ran) {
			t.Errorf("Start returned %v; the hook ran: %v", err, happened(ran))
		}
	})
}

func TestOnAStockManagerFinishInFlightHasItsOwnCeiling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		t.Setenv("LASTCALL_GRACE_PERIOD", "5")
		mgr := newStock(t, ctrl.Options{})
		inner, ends := recordEndings(time.Hour)
		addController(t, mgr, options(manager.FinishInFlight(inner)), "a")
		took, err := runAndSignal(t, mgr)
		if cause := (<-ends).cause; err != nil || took != 4*time.Second || !errors.Is(cause, flush.ErrCeilingExceeded) {
			t.Errorf("Start returned %v after %s, and the reconcile ended with %v", err, took, cause)
		}
	})
}
