package manager_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/flushtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/memnet"
	"github.com/lastcall-k8s/lastcall/manager"
	"github.com/lastcall-k8s/lastcall/serve"
)

func TestAReconcilesGoroutineHoldsTheLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease := newLease()
		r := newRig(t, lease.options("old"), manager.Options{})
		addController(t, r, options(reconciler(func(ctx context.Context) { flush.Go(ctx, "notify", takes(3*time.Second)) })), "a")
		r.add(worker{"everywhere", false, func(ctx context.Context) error {
			flush.Go(ctx, "not the leader's", takes(6*time.Second))
			return nil
		}})
		r.start().signal()
		time.Sleep(2900 * time.Millisecond)
		lease.wantHolder(t, "old")
		time.Sleep(time.Second)
		lease.wantHolder(t, "")
		r.exitsCleanlyAfter(6 * time.Second)
	})
}

func TestALostLeaseCancelsAReconcilesGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease, cause := newLease(), make(chan error, 1)
		r := newRig(t, lease.options("old"), manager.Options{RunHooksOnFailure: true}).add(hook("cleanup", takes(time.Second)))
		addController(t, r, options(reconciler(func(ctx context.Context) {
			flush.Go(ctx, "notify", func(ctx context.Context) error {
				<-ctx.Done()
				cause <- context.Cause(ctx)
				return nil
			})
		})), "a")
		r.start()
		lease.giveTo("other")
		expect.Error(t, <-cause, "leader election lost")
		<-r.done
		r.wantOutcome("cleanup", manager.OutcomeFinished)
	})
}

func TestAClusterAddedDuringTheSyncDoesNotReplaceTheMainCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		main, first := newMoment(), newMoment()
		r := newRig(t, withCache(func(c cache.Cache) cache.Cache { return gatedCache{c, main} }), manager.Options{})
		synced := r.GetCache().(gatedCache).Cache
		cluster := func(c cache.Cache) greedyCluster { return greedyCluster{worker{"remote", false, stopsIn(0)}, c} }
		r.add(cluster(gatedCache{synced, first}), cluster(synced), cluster(synced)).start().add(cluster(synced))
		close(first)
		time.Sleep(time.Minute)
		expect.Equal(t, "elected before the main cache has synced", happened(r.Elected()), false)
		close(main)
		<-r.Elected()
	})
}

func TestTheLogGivesTheDrainDelayOfALateServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, ctrl.Options{}, manager.Options{DrainDelay: new(2 * time.Second)}).start()
		r.addServer(http.NotFound)
		r.addServer(http.NotFound)
		r.logsOnce("Shutdown limits", `"drainDelay"="2s"`)
		r.signal().exitsCleanlyAfter(2 * time.Second)
	})
}

func TestClosedQueuesAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, ctrl.Options{}, manager.Options{})
		use := func(name string, sink flush.Sink[int]) error {
			q := expect.Must(flush.NewQueue(name, sink, flush.QueueOptions{Logger: r.log.Logger()}))
			r.add(q)
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			return errors.Join(q.Send(1), q.OnShutdown(ctx))
		}
		expect.NoError(t, use("closed before the start", &flushtest.Sink[int]{}))
		r.start()
		before := runtime.NumGoroutine()
		for i := range 1000 {
			expect.NoError(t, use(fmt.Sprint("tenant-", i), &flushtest.Sink[int]{}))
		}
		down := &flushtest.Sink[int]{}
		down.SetError(errBroken)
		expect.Error(t, use("lossy", down), "abandoned")
		synctest.Wait()
		if grown := runtime.NumGoroutine() - before; grown > 100 { // The count includes other tests' clients.
			t.Errorf("%d goroutines stay", grown)
		}
		expect.Equal(t, "a closed queue's metric", metric(t, "lastcall_queue_depth", "tenant-999"), -1)

		expect.Error(t, r.signal().exitsAfter(0), "lossy")
		if queues := r.Report().Queues; len(queues) != 1 || queues[0].Name != "lossy" {
			t.Errorf("the report has %d queues: %+v", len(queues), queues[:min(len(queues), 3)])
		}
	})
}

func TestWithoutALeaseAGoroutineMayFollowTheLeadersWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var leaders context.Context
		r := newRig(t, ctrl.Options{}, manager.Options{}).add(worker{"setup", true, func(ctx context.Context) error {
			leaders = ctx //nolint:fatcontext // Programs keep it for their callbacks.
			return nil
		}}, hook("cleanup", takes(2*time.Second))).start().signal()
		flush.Go(leaders, "notify", takes(3*time.Second))
		r.exitsCleanlyAfter(3 * time.Second)
	})
}

func TestAnAdmissionHandlersGoroutineIsAwaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		validate := &admission.Webhook{Handler: admission.HandlerFunc(func(ctx context.Context, _ admission.Request) admission.Response {
			flush.Go(ctx, "audit", takes(3*time.Second))
			return admission.Allowed("")
		})}
		r := newRig(t, ctrl.Options{}, manager.Options{DrainDelay: new(time.Second)})
		call := r.addServer(func(w http.ResponseWriter, req *http.Request) {
			review := httptest.NewRequestWithContext(req.Context(), http.MethodPost, "/", strings.NewReader(`{"request":{}}`))
			review.Header.Set("Content-Type", "application/json")
			validate.ServeHTTP(w, review)
		})
		r.start().signal()
		expect.NoError(t, call())
		r.exitsCleanlyAfter(3 * time.Second)
	})
}

func TestOnAStockManagerAfterFlushFollowsAServersGoroutineAndItsQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, sink, listener := &logtest.Log{}, &flushtest.Sink[string]{}, memnet.Listen()
		alerts := expect.Must(flush.NewQueue("alerts", sink, flush.QueueOptions{Logger: log.Logger()}))
		web := serve.HTTP("web", &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			flush.Go(r.Context(), "notify", func(ctx context.Context) error {
				return errors.Join(takes(3*time.Second)(ctx), alerts.Send("late"))
			})
		})}, listener)
		var delivered int64
		pool := flush.NewRunnable("pool", flush.AfterFlush(flush.ShutdownFunc(func(context.Context) error {
			delivered = alerts.Stats().Delivered
			return nil
		})))
		opts := ctrl.Options{Logger: log.Logger()}
		opts.Metrics.BindAddress = "0"
		stock := expect.Must(ctrl.NewManager(inMemory(hangingAPI), opts))
		expect.NoError(t, errors.Join(stock.Add(pool), stock.Add(alerts), stock.Add(web)))

		ctx, signal := context.WithCancel(t.Context())
		go func() {
			defer signal()
			client := http.Client{Transport: &http.Transport{DialContext: listener.DialContext, DisableKeepAlives: true}}
			expect.Must(client.Get("http://web.invalid/")).Body.Close() //nolint:bodyclose // It is closed here.
			synctest.Wait()
		}()
		expect.NoError(t, stock.Start(ctx))
		expect.Equal(t, "delivered before the pool closed", delivered, 1)
	})
}
