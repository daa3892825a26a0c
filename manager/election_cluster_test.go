package manager_test

import (
	"context"
	"math/rand/v2"
	"net/http"
	"path"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/stats"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
)

// actAsUserWith makes l's manager a user who may do only that to the Lease.
func (l *live) actAsUserWith(lease string, verbs ...string) {
	meta := metav1.ObjectMeta{Namespace: l.namespace, Name: "standby"}
	expect.NoError(l.t, l.admin.Create(l.t.Context(), &rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{{
		APIGroups: []string{coordinationv1.GroupName}, Resources: []string{"leases"}, ResourceNames: []string{lease}, Verbs: verbs,
	}}}))
	expect.NoError(l.t, l.admin.Create(l.t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: meta.Name},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: meta.Name}},
	}))
	l.config.Impersonate.UserName = meta.Name
	leases := coordinationclient.NewForConfigOrDie(l.config).Leases(l.namespace)
	expect.Poll(l.t, "the permission", 50*time.Millisecond, func() error {
		_, err := leases.Get(l.t.Context(), lease, metav1.GetOptions{})
		return err
	})
}

// onPoll calls f whenever a read of the Lease has been answered.
func onPoll(cfg *rest.Config, f func()) {
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if r.Method == http.MethodGet && path.Base(path.Dir(r.URL.Path)) == "leases" {
				defer f()
			}
			return next.RoundTrip(r)
		})
	})
}

func TestStandbyInARealAPIServer(t *testing.T) {
	for name, tc := range map[string]struct {
		verbs      []string
		poll       time.Duration
		complaints int
	}{
		"is woken by its watch":    {[]string{"get", "update", "watch"}, time.Hour, 0},
		"polls with no permission": {[]string{"get", "update"}, 50 * time.Millisecond, 1},
	} {
		t.Run(name, func(t *testing.T) {
			old, next := newLive(t, ours), newLive(t, ours)
			opts := old.electing()
			opts.LeaseDuration, opts.RenewDeadline, opts.RetryPeriod = new(3*time.Hour), new(2*time.Hour), &tc.poll
			old.build(opts)
			old.start()
			await(t, "the first leader", old.mgr.Elected())

			next.namespace = old.namespace
			next.actAsUserWith(opts.LeaderElectionID, tc.verbs...)
			polled := newMoment()
			onPoll(next.config, sync.OnceFunc(func() { close(polled) }))
			next.build(opts)
			next.start()
			await(t, "the first poll", polled)
			complaints := func() int { return len(next.log.Lines("Cannot watch the lease")) }
			expect.Eventually(t, "the log line", func() bool { return complaints() >= tc.complaints })

			expect.NoError(t, old.stop())
			await(t, "the second leader", next.mgr.Elected())
			expect.Equal(t, "complaints", complaints(), tc.complaints)
		})
	}
}

// BenchmarkHandOver measures from the signal to the first reconcile of a standby
// that is running already, with the default lease timings.
func BenchmarkHandOver(b *testing.B) {
	var warm, cold, stock []time.Duration
	for b.Loop() {
		warm = append(warm, handOver(b, ours, true))
		cold = append(cold, handOver(b, ours, false))
		stock = append(stock, handOver(b, ctrl.NewManager, true))
	}
	b.ReportMetric(stats.Median(warm).Seconds()*1000, "ms")
	b.ReportMetric(stats.Median(cold).Seconds()*1000, "no-warmup-ms")
	b.ReportMetric(stats.Median(stock).Seconds()*1000, "stock-ms")
	b.ReportMetric(float64(stats.Median(stock))/float64(stats.Median(warm)), "stock/ours")
}

func handOver(b *testing.B, construct constructor, warmUp bool) time.Duration {
	namespace := testenv.Namespace(b)
	admin := expect.Must(client.New(testenv.Config(b), client.Options{}))
	expect.NoError(b, admin.Create(b.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "order"}}))

	var running sync.WaitGroup
	defer running.Wait()
	start := func() (signal func(), reconciled <-chan time.Time) {
		opts := ctrl.Options{
			LeaderElection: true, LeaderElectionID: "orders", LeaderElectionNamespace: namespace, LeaderElectionReleaseOnCancel: true,
			Controller: config.Controller{SkipNameValidation: new(true), EnableWarmup: &warmUp},
			Cache:      cache.Options{DefaultNamespaces: map[string]cache.Config{namespace: {}}},
		}
		opts.Metrics.BindAddress = "0"
		mgr, first := expect.Must(construct(testenv.Config(b), opts)), make(chan time.Time, 1)
		expect.NoError(b, ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(
			reconcile.Func(func(context.Context, ctrl.Request) (ctrl.Result, error) {
				first <- time.Now()
				return ctrl.Result{}, nil
			})))
		ctx, signal := context.WithCancel(b.Context())
		running.Go(func() { _ = mgr.Start(ctx) }) // A stock manager may report the release as a lost lease.
		return signal, first
	}
	signalOld, oldReconciled := start()
	<-oldReconciled
	signalNext, nextReconciled := start()
	defer signalNext()
	time.Sleep(time.Second + rand.N(4400*time.Millisecond)) // The signal comes at any point between two polls.
	signalled := time.Now()
	signalOld()
	return (<-nextReconciled).Sub(signalled)
}
