package kubeevents_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/dirstore"
	"github.com/lastcall-k8s/lastcall/flush/kubeevents"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/sinktest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
)

const controller = "example.com/watchdog"

func TestMain(m *testing.M) {
	if namespace := os.Getenv(childNamespace); namespace != "" {
		if err := runOperator(namespace); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	os.Exit(testenv.Run(m))
}

func newRecorder(t *testing.T, cfg *rest.Config, opts flush.QueueOptions) (*kubeevents.Recorder, *logtest.Log) {
	t.Helper()
	log := &logtest.Log{}
	opts.Logger = log.Logger()
	r, err := kubeevents.NewRecorder(cfg, scheme.Scheme, controller+"\n", opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.OnShutdown(t.Context()) })
	return r, log
}

func drain(t *testing.T, r *kubeevents.Recorder) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := r.Flush(ctx); err != nil {
		t.Fatal(err)
	}
}

func pod(namespace, name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
}

func warn(r *kubeevents.Recorder, object runtime.Object, note string) {
	r.Eventf(object, nil, corev1.EventTypeWarning, "Killed", "Stop", "%s", note)
}

func admin(t *testing.T) kubernetes.Interface { return kubernetes.NewForConfigOrDie(testenv.Config(t)) }

func list(t *testing.T, namespace string) []eventsv1.Event {
	t.Helper()
	events, err := admin(t).EventsV1().Events(namespace).List(t.Context(), metav1.ListOptions{FieldSelector: "reason=Killed"})
	if err != nil {
		t.Fatal(err)
	}
	return events.Items
}

// counts returns how often each note was seen, and fails on a duplicate Event.
func counts(t *testing.T, namespace string) map[string]int32 {
	t.Helper()
	seen := map[string]int32{}
	for _, e := range list(t, namespace) {
		if seen[e.Note] > 0 {
			t.Errorf("two Events say %q", e.Note)
		}
		if seen[e.Note] = 1; e.Series != nil {
			seen[e.Note] = e.Series.Count
		}
	}
	return seen
}

// The result of GetEventRecorder has another type, with more methods, from
// controller-runtime v0.25 on. This test checks whichever version it is built with.
func TestARecorderFitsWhereTheManagersDoes(t *testing.T) {
	want := reflect.TypeOf(ctrl.Manager.GetEventRecorder).Out(0)
	if !reflect.TypeFor[*kubeevents.Recorder]().Implements(want) {
		t.Errorf("*Recorder is not a %s", want)
	}
}

func TestBadSettings(t *testing.T) {
	cfg := &rest.Config{}
	for _, c := range []struct {
		cfg              *rest.Config
		scheme           *runtime.Scheme
		controller, want string
		capacity         int
	}{
		{nil, scheme.Scheme, controller, "rest.Config", 0},
		{cfg, nil, controller, "scheme", 0},
		{cfg, scheme.Scheme, "", "controller name", 0},
		{cfg, scheme.Scheme, "my operator", "controller name", 0},
		{cfg, scheme.Scheme, controller, "Capacity", -1},
	} {
		_, err := kubeevents.NewRecorder(c.cfg, c.scheme, c.controller, flush.QueueOptions{Capacity: c.capacity})
		if !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestEveryFieldArrives(t *testing.T) {
	ns := testenv.Namespace(t)
	longName := strings.Repeat("a", 60) + "." + strings.Repeat("b", 60) + "/watchdog"
	r, err := kubeevents.NewRecorder(testenv.Config(t), scheme.Scheme, longName, flush.QueueOptions{})
	if err != nil {
		t.Fatal(err)
	}
	annotations, node := map[string]string{"trace": "1"}, &corev1.ObjectReference{Kind: "Node", Name: "node-1"}
	r.AnnotatedEventf(pod(ns, "web"), node, annotations, corev1.EventTypeWarning, "Killed", strings.Repeat("ж", 65), "after %d s\xff%s", 30, strings.Repeat("€", 400))
	annotations["trace"], node.Name = "changed", "changed"
	drain(t, r)

	events := list(t, ns)
	if len(events) != 1 {
		t.Fatalf("got %v, %+v", events, r.Stats())
	}
	e := events[0]
	if e.Note != "after 30 s\ufffd"+strings.Repeat("€", 337) || e.Action != strings.Repeat("ж", 64) || e.Type != corev1.EventTypeWarning ||
		e.Annotations["trace"] != "1" || e.Regarding.Kind != "Pod" || e.Regarding.Name != "web" || e.Related.Name != "node-1" ||
		e.ReportingController != longName || e.ReportingInstance != longName[:128] || !strings.HasPrefix(e.Name, "web.") {
		t.Errorf("got %+v", e)
	}
}

func TestClusterScopedObjectsAndOddNames(t *testing.T) {
	r, log := newRecorder(t, testenv.Config(t), flush.QueueOptions{})
	unique := testenv.Namespace(t)
	names := []string{"system:controller:x", "UPPER", "名前", "a/b", "", strings.Repeat("a", 253)}
	for _, name := range names {
		r.Eventf(&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name}}, (*corev1.Pod)(nil), corev1.EventTypeNormal, "Killed", "Stop", "%s", unique+name)
	}
	drain(t, r)
	seen := counts(t, metav1.NamespaceDefault)
	for _, name := range names {
		if seen[unique+name] != 1 {
			t.Errorf("no Event about %q\n%s", name, log)
		}
	}
}

func TestBadEventsAreRejectedAndHoldUpNothing(t *testing.T) {
	ns, terminating := testenv.Namespace(t), testenv.Namespace(t)
	if err := admin(t).CoreV1().Namespaces().Delete(t.Context(), terminating, metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	expect.Eventually(t, "admission to notice the deletion", func() bool {
		_, err := admin(t).CoreV1().ConfigMaps(terminating).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "probe-"}}, metav1.CreateOptions{})
		return err != nil
	})
	r, log := newRecorder(t, testenv.Config(t), flush.QueueOptions{})
	bad := []runtime.Object{nil, (*corev1.Pod)(nil), &metav1.PartialObjectMetadata{}, pod("gone", "web"), pod("a/b", "web"), pod(terminating, "web")}
	r.Eventf(pod(ns, "web"), nil, "Fatal", "Killed", "Stop", "bad type")
	for i, object := range bad {
		warn(r, pod(ns, "web"), fmt.Sprint(i))
		warn(r, object, fmt.Sprint(i))
	}
	drain(t, r)
	if stats := r.Stats(); len(counts(t, ns)) != 6 || stats.Delivered != 6 || stats.Rejected != 7 || len(log.Errors("rejected")) == 0 {
		t.Errorf("got %+v, %v\n%s", stats, counts(t, ns), log)
	}
}

func TestEventsWaitForPermission(t *testing.T) {
	first, second := testenv.Namespace(t), testenv.Namespace(t)
	r, log := newRecorder(t, testenv.User(t, first).Config(), flush.QueueOptions{})
	warn(r, pod(second, "web"), "a")
	warn(r, pod(first, "web"), "b")
	expect.Eventually(t, "an error in the log", func() bool { return len(log.Errors("cannot create events")) > 0 })
	expect.Equal(t, "stats without permission", r.Stats(), flush.Stats{Accepted: 2, Pending: 2})

	testenv.AllowEvents(t, first, first, eventsv1.GroupName, "create", "patch")
	expect.Eventually(t, "the allowed Event", func() bool { return r.Stats() == flush.Stats{Accepted: 2, Delivered: 1, Pending: 1} })
	testenv.AllowEvents(t, first, second, eventsv1.GroupName, "create", "patch")
	expect.NoError(t, r.OnShutdown(t.Context()))
	if counts(t, first)["b"] != 1 || counts(t, second)["a"] != 1 {
		t.Errorf("got %+v\n%s", r.Stats(), log)
	}
}

func TestWithoutPatchOnlyCountsAreLost(t *testing.T) {
	ns := testenv.Namespace(t)
	cfg := testenv.User(t, ns).Config()
	testenv.AllowEvents(t, ns, ns, eventsv1.GroupName, "create")
	r, log := newRecorder(t, cfg, flush.QueueOptions{})
	warn(r, pod(ns, "web"), "first")
	drain(t, r)
	warn(r, pod(ns, "web"), "first")
	for i := range 200 {
		warn(r, pod(ns, "web"), fmt.Sprint(i/2))
	}
	drain(t, r)
	if got := counts(t, ns); len(got) != 101 || got["first"] != 1 || len(log.Errors("cannot patch")) == 0 {
		t.Errorf("%+v, %v\n%s", r.Stats(), got, log)
	}
}

func expired(t *testing.T) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	return ctx
}

// failing makes as many requests fail as the counter says, before or after they
// have reached the API server.
func failing(cfg *rest.Config, afterLanding bool) (*rest.Config, *atomic.Int32) {
	var failures atomic.Int32
	cfg = rest.CopyConfig(cfg)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return sinktest.Transport(func(req *http.Request) (*http.Response, error) {
			if failures.Add(-1) < 0 {
				return next.RoundTrip(req)
			}
			if afterLanding {
				if resp, err := next.RoundTrip(req); err == nil {
					resp.Body.Close()
				}
			}
			return nil, errors.New("the network is down")
		})
	})
	return cfg, &failures
}

func TestARetryMakesNoDuplicate(t *testing.T) {
	ns := testenv.Namespace(t)
	cfg, failures := failing(testenv.Config(t), true)
	r, _ := newRecorder(t, cfg, flush.QueueOptions{})
	for want := int32(1); want <= 2; want++ {
		failures.Store(1)
		warn(r, pod(ns, "web"), "note")
		drain(t, r)
		if got := counts(t, ns)["note"]; got != want || r.Stats().Delivered != int64(want) {
			t.Errorf("got a count of %d, want %d; %+v", got, want, r.Stats())
		}
	}
}

func TestASeriesOutlivesItsEvent(t *testing.T) {
	ns := testenv.Namespace(t)
	r, _ := newRecorder(t, testenv.Config(t), flush.QueueOptions{})
	warn(r, pod(ns, "web"), "note")
	drain(t, r)
	if err := admin(t).EventsV1().Events(ns).Delete(t.Context(), list(t, ns)[0].Name, metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	warn(r, pod(ns, "web"), "note")
	drain(t, r)
	if got := counts(t, ns); got["note"] != 2 {
		t.Errorf("got %v", got)
	}
}

func TestParkedEventsKeepTheirCounts(t *testing.T) {
	ns := testenv.Namespace(t)
	store, err := dirstore.New(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	cfg, failures := failing(testenv.Config(t), false)
	r, log := newRecorder(t, cfg, flush.QueueOptions{Store: store})
	warn(r, pod(ns, "web"), "repeated")
	drain(t, r)
	failures.Store(1 << 30)
	warn(r, pod(ns, "web"), "once")
	for range 99 {
		warn(r, pod(ns, "web"), "repeated")
	}
	if err := r.OnShutdown(expired(t)); err != nil {
		t.Fatalf("%v\n%s", err, log)
	}

	next, _ := newRecorder(t, testenv.Config(t), flush.QueueOptions{Store: store})
	expect.Eventually(t, "the parked Events", func() bool { return next.Stats().Delivered == r.Stats().Parked })
	if got := counts(t, ns); got["once"] != 1 || got["repeated"] != 100 {
		t.Errorf("got %v", got)
	}
}

func TestAnEmptyActionBecomesTheReason(t *testing.T) {
	ns := testenv.Namespace(t)
	r, log := newRecorder(t, testenv.Config(t), flush.QueueOptions{})
	r.Eventf(pod(ns, "web"), nil, corev1.EventTypeNormal, "Killed", "", "note")
	drain(t, r)
	if events := list(t, ns); len(events) != 1 || events[0].Action != "Killed" {
		t.Errorf("got %+v\n%s", events, log)
	}
}
