package manager_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	crmanager "sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/memnet"
)

// orderBehaviours is the order in which either manager starts things. They run on
// a fake clock, because only there can a test see that something does not start.
var orderBehaviours = map[string]func(*testing.T, constructor){
	"a Server accepts before the cache has synced":  serverBeforeSyncBehaviour,
	"an added cluster syncs before runnables start": addedClusterBehaviour,
	"the webhook server runs only when asked for":   unaskedWebhooksBehaviour,
	"a standby runs all but leader-only work":       standbyBehaviour,
}

func serverBeforeSyncBehaviour(t *testing.T, construct constructor) {
	synced, accepting := newMoment(), newMoment()
	mgr := offline(t, construct, withCache(func(c cache.Cache) cache.Cache { return gatedCache{c, synced} }),
		&crmanager.Server{Name: "debug", Server: &http.Server{}, Listener: acceptSpy(accepting)})
	runUntilTheEnd(t, mgr)
	wantStarted(t, true, accepting)
	wantStarted(t, false, mgr.Elected())
	close(synced)
	wantStarted(t, true, mgr.Elected())
}

func addedClusterBehaviour(t *testing.T, construct constructor) {
	synced, started := newMoment(), newMoment()
	mgr := offline(t, construct, ctrl.Options{}, worker{"reader", false, started.mark})
	expect.NoError(t, mgr.Add(greedyCluster{worker{"cluster", false, sweep}, gatedCache{mgr.GetCache(), synced}}))
	runUntilTheEnd(t, mgr)
	wantStarted(t, false, started)
	close(synced)
	wantStarted(t, true, started)
}

func unaskedWebhooksBehaviour(t *testing.T, construct constructor) {
	server := &fakeWebhooks{webhook.NewServer(webhook.Options{}), newMoment()}
	mgr := offline(t, construct, ctrl.Options{WebhookServer: server})
	runUntilTheEnd(t, mgr)
	wantStarted(t, false, server.started)
	if first, again := mgr.GetWebhookServer(), mgr.GetWebhookServer(); first != server || again != server {
		t.Error("GetWebhookServer returned another server")
	}
	wantStarted(t, true, server.started)
}

func standbyBehaviour(t *testing.T, construct constructor) {
	lease := newLease()
	lease.giveTo("other")
	everywhere, cached, warm, leader, unmarked, serving := newMoment(), newMoment(), newMoment(), newMoment(), newMoment(), newMoment()
	webhooks := greedyWebhooks{&fakeWebhooks{webhook.NewServer(webhook.Options{}), newMoment()}}
	mgr := offline(t, construct, lease.options("standby"), worker{"everywhere", false, everywhere.mark}, webhooks,
		warmsUp{worker{"leader", true, leader.mark}, warm}, crmanager.RunnableFunc(unmarked.mark),
		&crmanager.Server{Name: "leader's", OnlyServeWhenLeader: true, Listener: acceptSpy(serving), Server: &http.Server{}})
	expect.NoError(t, mgr.Add(greedyCluster{worker{"cluster", true, cached.mark}, mgr.GetCache()}))
	runUntilTheEnd(t, mgr)
	wantStarted(t, true, everywhere, webhooks.started, cached, warm)
	wantStarted(t, false, leader, unmarked, serving, mgr.Elected())
	lease.giveTo("")
	wantStarted(t, true, leader, unmarked, serving, mgr.Elected())
}

// runUntilTheEnd runs a manager until the test ends, and wants a clean stop then.
func runUntilTheEnd(t *testing.T, mgr ctrl.Manager) {
	stopped := make(chan error, 1)
	go func() { stopped <- mgr.Start(t.Context()) }()
	t.Cleanup(func() { expect.NoError(t, <-stopped) })
}

// wantStarted gives everything a minute to start, and then checks the steps.
func wantStarted(t *testing.T, want bool, steps ...<-chan struct{}) {
	t.Helper()
	time.Sleep(time.Minute)
	synctest.Wait()
	for i, step := range steps {
		if got := happened(step); got != want {
			t.Errorf("step %d has started: %t, want %t", i, got, want)
		}
	}
}

type spiedListener struct {
	net.Listener
	onAccept func()
}

func (s spiedListener) Accept() (net.Conn, error) {
	s.onAccept()
	return s.Listener.Accept()
}

// acceptSpy returns a listener that marks its first Accept.
func acceptSpy(accepting moment) net.Listener {
	return spiedListener{memnet.Listen(), sync.OnceFunc(func() { close(accepting) })}
}

type fakeWebhooks struct {
	webhook.Server
	started moment
}

func (f *fakeWebhooks) Start(ctx context.Context) error {
	return errors.Join(f.started.mark(ctx), sweep(ctx))
}

// The next three also claim to need the lease, which an earlier match overrules.
type (
	greedyWebhooks struct{ *fakeWebhooks }
	greedyCluster  struct {
		worker
		cache cache.Cache
	}
	warmsUp struct {
		worker
		warm moment
	}
)

func (greedyWebhooks) NeedLeaderElection() bool    { return true }
func (g greedyCluster) GetCache() cache.Cache      { return g.cache }
func (w warmsUp) Warmup(ctx context.Context) error { return w.warm.mark(ctx) }
