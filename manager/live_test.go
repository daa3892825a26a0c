package manager_test

import (
	"context"
	"net"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	crmanager "sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
	"github.com/lastcall-k8s/lastcall/manager"
)

// patience only keeps a broken test from hanging.
const patience = time.Minute

type constructor func(*rest.Config, ctrl.Options) (ctrl.Manager, error)

func ours(cfg *rest.Config, opts ctrl.Options) (ctrl.Manager, error) {
	return manager.New(cfg, opts, manager.Options{})
}

// live is a manager, stock or ours, with a namespace in a real API server.
type live struct {
	t         *testing.T
	construct constructor
	config    *rest.Config
	admin     client.Client
	namespace string
	log       logtest.Log
	gate      moment // for a test's own use

	mgr    ctrl.Manager
	signal context.CancelFunc
	done   moment
	err    error
}

func newLive(t *testing.T, construct constructor) *live {
	l := &live{t: t, construct: construct, config: testenv.Config(t), namespace: testenv.Namespace(t), gate: newMoment()}
	var err error
	l.admin, err = client.New(l.config, client.Options{})
	expect.NoError(t, err)
	return l
}

func (l *live) build(opts ctrl.Options) ctrl.Manager {
	l.t.Helper()
	opts.Logger, opts.Controller.SkipNameValidation = l.log.Logger(), new(true)
	opts.Cache.DefaultNamespaces = map[string]cache.Config{l.namespace: {}}
	if opts.Scheme == nil {
		opts.Scheme = runtime.NewScheme() // the stock manager can write to it, while others read the shared one
		expect.NoError(l.t, clientgoscheme.AddToScheme(opts.Scheme))
	}
	if opts.Metrics.BindAddress == "" {
		opts.Metrics.BindAddress = "0"
	}
	var err error
	l.mgr, err = l.construct(l.config, opts)
	expect.NoError(l.t, err)
	return l.mgr
}

func (l *live) add(runnables ...crmanager.Runnable) {
	l.t.Helper()
	for _, r := range runnables {
		expect.NoError(l.t, l.mgr.Add(r))
	}
}

// start runs the manager. A test that does not stop it wants a clean stop.
func (l *live) start() { l.startWith(context.Background()) }

func (l *live) startWith(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	mgr, done := l.mgr, newMoment()
	l.signal, l.done = cancel, done
	go func() {
		defer close(done)
		l.err = mgr.Start(ctx)
	}()
	l.t.Cleanup(func() {
		if ctx.Err() == nil {
			expect.NoError(l.t, l.stop())
		}
	})
}

func (l *live) stop() error {
	l.t.Helper()
	l.signal()
	await(l.t, "the end of Start", l.done)
	return l.err
}

func (l *live) key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: l.namespace, Name: name}
}

func (l *live) createConfigMap(name string) {
	l.t.Helper()
	expect.NoError(l.t, l.admin.Create(l.t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: l.namespace, Name: name}}))
}

func await[T any](t *testing.T, what string, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(patience):
		t.Fatalf("gave up waiting for %s", what)
		panic("unreachable")
	}
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

// status returns the status of a GET, or 0.
func status(address, path string) int {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get("http://" + address + path)
	if err != nil {
		return 0
	}
	defer resp.Body.Close()
	return resp.StatusCode
}
