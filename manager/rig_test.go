package manager_test

import (
	"context"
	"errors"
	"net/http"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	crmanager "sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/flushtest"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/memnet"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
	"github.com/lastcall-k8s/lastcall/manager"
	"github.com/lastcall-k8s/lastcall/webhookserver"
)

const (
	ceiling = 9 * time.Second // of the default grace period
	slack   = 100 * time.Millisecond
)

var errBroken = errors.New("broken")

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	if role := os.Getenv(childVar); role != "" {
		os.Exit(runChild(role))
	}
	for _, name := range []string{
		"KUBERNETES_SERVICE_HOST", "POD_NAME", "POD_NAMESPACE", "CONTAINER_NAME",
		"LASTCALL_GRACE_PERIOD", "LASTCALL_DRAIN_DELAY", "LASTCALL_TERMINATION_LOG",
	} {
		os.Unsetenv(name)
	}
	os.Exit(testenv.Run(m))
}

// onFakeClock runs a subtest in a bubble, which also fails it if a goroutine is left.
func onFakeClock(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// hangingAPI answers nothing.
func hangingAPI(r *http.Request) (*http.Response, error) {
	<-r.Context().Done()
	return nil, r.Context().Err()
}

func inMemory(api roundTripper) *rest.Config {
	return &rest.Config{Host: "http://cluster.invalid", Transport: api}
}

// rig is a manager on a fake clock.
type rig struct {
	*manager.Manager
	t      *testing.T
	log    *logtest.Log
	cancel context.CancelFunc
	since  time.Time // the signal, or else the start
	done   chan struct{}
	took   time.Duration
	err    error
}

func newRig(t *testing.T, opts ctrl.Options, shutdown manager.Options) *rig {
	return newRigWith(t, hangingAPI, opts, shutdown)
}

func newRigWith(t *testing.T, api roundTripper, opts ctrl.Options, shutdown manager.Options) *rig {
	t.Helper()
	r := &rig{t: t, log: &logtest.Log{}, done: make(chan struct{})}
	opts.Logger, opts.Metrics.BindAddress, opts.Controller.SkipNameValidation = r.log.Logger(), "0", new(true)
	var err error
	r.Manager, err = manager.New(inMemory(api), opts, shutdown)
	expect.NoError(t, err)
	return r
}

func (r *rig) add(runnables ...crmanager.Runnable) *rig {
	r.t.Helper()
	for _, runnable := range runnables {
		expect.NoError(r.t, r.Add(runnable))
	}
	return r
}

func (r *rig) start() *rig {
	ctx, cancel := context.WithCancel(context.Background())
	r.cancel, r.since = cancel, time.Now()
	go func() {
		defer close(r.done)
		r.err = r.Start(ctx)
		r.took = time.Since(r.since)
	}()
	r.t.Cleanup(func() {
		cancel()
		<-r.done
	})
	synctest.Wait()
	return r
}

func (r *rig) signal() *rig {
	r.since = time.Now()
	r.cancel()
	synctest.Wait()
	return r
}

// exitsAfter waits for Start, checks when it returned, and gives its error.
func (r *rig) exitsAfter(want time.Duration) error {
	r.t.Helper()
	<-r.done
	if r.took < want || r.took > want+slack {
		r.t.Errorf("Start returned after %s, want %s\n%s", r.took, want, r.log)
	}
	return r.err
}

// exitsCleanlyAfter also wants no error, returned or logged.
func (r *rig) exitsCleanlyAfter(want time.Duration) {
	r.t.Helper()
	if err := r.exitsAfter(want); err != nil || len(r.log.Errors()) > 0 {
		r.t.Errorf("Start returned %v, and logged the errors %q", err, r.log.Errors())
	}
}

func (r *rig) logsOnce(parts ...string) {
	r.t.Helper()
	if got := r.log.Lines(parts...); len(got) != 1 {
		r.t.Errorf("%d lines with %q, want 1\n%s", len(got), parts, r.log)
	}
}

func (r *rig) wantOutcome(name string, want manager.Outcome) {
	r.t.Helper()
	for _, p := range r.Report().Participants {
		if p.Name == name && p.Outcome == want {
			return
		}
	}
	r.t.Errorf("%q is not reported as %s: %+v", name, want, r.Report().Participants)
}

// addServer adds a server with one route, and returns a way to call it.
func (r *rig) addServer(handler http.HandlerFunc) (get func() error) {
	listener := memnet.Listen()
	server := webhookserver.New(webhookserver.Options{Name: "web", PlainHTTP: true, Listener: listener})
	server.Register("/", handler)
	r.add(server)
	client := http.Client{Transport: &http.Transport{DialContext: listener.DialContext, DisableKeepAlives: true}}
	return func() error {
		resp, err := client.Get("http://web.invalid/")
		if err != nil {
			return err
		}
		return resp.Body.Close()
	}
}

// addAlerts adds a queue named "alerts".
func (r *rig) addAlerts() (*flush.Queue[string], *flushtest.Sink[string]) {
	sink := &flushtest.Sink[string]{}
	queue, err := flush.NewQueue("alerts", sink, flush.QueueOptions{Logger: r.log.Logger()})
	expect.NoError(r.t, err)
	r.add(queue)
	return queue, sink
}

// addController adds a controller that has the given keys to reconcile.
func addController(t *testing.T, mgr ctrl.Manager, opts controller.TypedOptions[string], keys ...string) {
	t.Helper()
	opts.SkipNameValidation = new(true)
	c, err := controller.NewTyped("orders", mgr, opts)
	expect.NoError(t, err)
	expect.NoError(t, c.Watch(source.TypedFunc[string](func(_ context.Context, q workqueue.TypedRateLimitingInterface[string]) error {
		for _, key := range keys {
			q.Add(key)
		}
		return nil
	})))
}

func reconciler(f func(context.Context)) reconcile.TypedReconciler[string] {
	return reconcile.TypedFunc[string](func(ctx context.Context, _ string) (reconcile.Result, error) {
		f(ctx)
		return reconcile.Result{}, nil
	})
}

// worker is a runnable with a name.
type worker struct {
	name   string
	leader bool
	run    func(context.Context) error
}

func (w worker) Name() string                    { return w.name }
func (w worker) NeedLeaderElection() bool        { return w.leader }
func (w worker) Start(ctx context.Context) error { return w.run(ctx) }

// stopsIn runs until it is cancelled, and then takes d to return.
func stopsIn(d time.Duration) func(context.Context) error {
	return func(ctx context.Context) error {
		<-ctx.Done()
		time.Sleep(d)
		return nil
	}
}

func takes(d time.Duration) func(context.Context) error {
	return func(ctx context.Context) error { return sleep.For(ctx, d) }
}

// hangs ignores its context until the test has ended.
func hangs(t *testing.T) func(context.Context) error {
	return func(context.Context) error {
		<-t.Context().Done()
		return nil
	}
}

func hook(name string, f func(context.Context) error) *flush.Runnable {
	return flush.NewRunnable(name, flush.ShutdownFunc(f))
}

// moment is something that happens once.
type moment chan struct{}

func newMoment() moment { return make(moment) }

func (m moment) mark(context.Context) error {
	close(m)
	return nil
}

func happened(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// metric returns the value of a gauge or counter that has the label value, or -1.
func metric(t *testing.T, name, label string) float64 {
	t.Helper()
	families, err := metrics.Registry.Gather()
	expect.NoError(t, err)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == name && (len(m.GetLabel()) == 0 || m.GetLabel()[0].GetValue() == label) {
				return m.GetGauge().GetValue() + m.GetCounter().GetValue()
			}
		}
	}
	return -1
}
