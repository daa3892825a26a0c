package secretstore

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
)

// stuckQueue returns a queue of messages whose sink asks for a wait that cannot
// fit a shutdown.
func stuckQueue(tb testing.TB, store flush.Store, log logr.Logger, messages []string) *flush.Queue[string] {
	tb.Helper()
	down := flush.SinkFunc[string](func(context.Context, []flush.Item[string]) (int, error) {
		return 0, flush.RetryAfter(errors.New("too many requests"), time.Hour)
	})
	q := expect.Must(flush.NewQueue("alerts", down, flush.QueueOptions{Store: store, Logger: log}))
	for _, message := range messages {
		if err := q.Send(message); err != nil {
			tb.Fatal(err)
		}
	}
	return q
}

func shutDown(tb testing.TB, q *flush.Queue[string]) error {
	ctx, cancel := context.WithTimeout(tb.Context(), time.Minute)
	defer cancel()
	return q.OnShutdown(ctx)
}

func messages(count, size int) []string {
	all := make([]string, count)
	for i := range all {
		all[i] = fmt.Sprintf("private%0*d", size-len("private"), i)
	}
	return all
}

func storeOverQuota(t *testing.T) *Store {
	store := newStore(t)
	none := corev1.ResourceList{corev1.ResourceSecrets: resource.MustParse("0")}
	quotas := admin(t).CoreV1().ResourceQuotas(store.namespace)
	quota := expect.Must(quotas.Create(t.Context(), &corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Name: "no-secrets"}, Spec: corev1.ResourceQuotaSpec{Hard: none},
	}, metav1.CreateOptions{}))
	quota.Status = corev1.ResourceQuotaStatus{Hard: none, Used: none} // no controller runs here
	expect.Must(quotas.UpdateStatus(t.Context(), quota, metav1.UpdateOptions{}))
	expect.Eventually(t, "the quota to take effect", func() bool {
		err := store.Put(t.Context(), "probe", "k", nil)
		return err != nil && strings.Contains(err.Error(), "exceeded quota")
	})
	return store
}

func TestWhatTheStoreRefusesIsAbandonedWithTheCause(t *testing.T) {
	gone := httptest.NewServer(nil)
	defer gone.Close() // The subtests start after this.
	for cause, store := range map[string]*Store{
		`User "nobody" cannot create resource "secrets"`: expect.Must(New(testenv.User(t, "nobody").Config(), Options{Namespace: "default"})),
		`namespaces "typo" not found`:                    expect.Must(New(testenv.Config(t), Options{Namespace: "typo"})),
		"exceeded quota: no-secrets":                     storeOverQuota(t),
		"connection refused":                             expect.Must(New(&rest.Config{Host: gone.URL}, Options{Namespace: "default"})),
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			var log logtest.Log
			q := stuckQueue(t, store, log.Logger(), messages(3, 20))
			ctx, cancel := context.WithTimeout(t.Context(), 8*time.Second) // The queue tries for as long as it may.
			defer cancel()
			err := q.OnShutdown(ctx)

			if abandoned, ok := errors.AsType[*flush.AbandonedError](err); !ok || abandoned.Count != 3 || !strings.Contains(err.Error(), cause) {
				t.Errorf("want 3 abandoned because %s, got %v", cause, err)
			}
			if got, want := q.Stats(), (flush.Stats{Accepted: 3, Abandoned: 3}); got != want {
				t.Errorf("%s: got %+v, want %+v", cause, got, want)
			}
			if len(log.Errors("3 message(s) abandoned", strings.ReplaceAll(cause, `"`, `\"`))) != 1 {
				t.Errorf("want one report that %s, got:\n%s", cause, &log)
			}
			if said := fmt.Sprint(err, &log); strings.Contains(said, "private") {
				t.Errorf("a message got out: %s", said)
			}
		})
	}
}

func TestBacklogLargerThanASecretArrivesWhole(t *testing.T) {
	store, sent := newStore(t), messages(150, 10_000)
	first := stuckQueue(t, store, logr.Discard(), sent)
	if err := shutDown(t, first); err != nil || first.Stats().Parked != int64(len(sent)) {
		t.Fatalf("%+v: %v", first.Stats(), err)
	}
	if got := len(secretsOf(t, store)); got < 2 {
		t.Fatalf("the backlog is in %d Secrets", got)
	}

	var mu sync.Mutex
	var got []string
	next := expect.Must(flush.NewQueue("alerts", flush.SinkFunc[string](func(_ context.Context, batch []flush.Item[string]) (int, error) {
		mu.Lock()
		defer mu.Unlock()
		for _, item := range batch {
			got = append(got, item.Value)
		}
		return len(batch), nil
	}), flush.QueueOptions{Store: expect.Must(New(testenv.Config(t), Options{Namespace: store.namespace})), Logger: logr.Discard()}))
	expect.Eventually(t, "the backlog", func() bool { return next.Stats().Delivered >= int64(len(sent)) })
	if err := shutDown(t, next); err != nil {
		t.Error(err)
	}
	if !slices.Equal(got, sent) {
		t.Errorf("the %d messages delivered are not the %d sent, in order", len(got), len(sent))
	}
	if left := secretsOf(t, store); len(left) > 0 {
		t.Errorf("%d Secrets are left", len(left))
	}
}
