package secretstore

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/storetest"
	"github.com/lastcall-k8s/lastcall/internal/setting"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/sinktest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Run(m)) }

func admin(tb testing.TB) *kubernetes.Clientset {
	return kubernetes.NewForConfigOrDie(testenv.Config(tb))
}

func newStore(tb testing.TB) *Store {
	return expect.Must(New(testenv.Config(tb), Options{Namespace: testenv.Namespace(tb)}))
}

func secretsOf(tb testing.TB, s *Store) []corev1.Secret {
	return expect.Must(admin(tb).CoreV1().Secrets(s.namespace).List(tb.Context(), metav1.ListOptions{})).Items
}

func put(t *testing.T, s *Store, queue, key string) {
	t.Helper()
	if err := s.Put(t.Context(), queue, key, []byte("blob")); err != nil {
		t.Fatal(err)
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestConformanceWithTheDocumentedPermission(t *testing.T) {
	namespace, rbac := testenv.Namespace(t), admin(t).RbacV1()
	meta := metav1.ObjectMeta{Name: "parker"}
	expect.Must(rbac.Roles(namespace).Create(t.Context(), &rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"create", "get", "list", "delete"}},
	}}, metav1.CreateOptions{}))
	expect.Must(rbac.RoleBindings(namespace).Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: "parker"},
		Subjects:   []rbacv1.Subject{{Kind: "User", Name: "parker"}},
	}, metav1.CreateOptions{}))

	cfg := testenv.User(t, "parker").Config()
	cfg.RateLimiter = flowcontrol.NewFakeNeverRateLimiter() // fails every request that consults it
	store := expect.Must(New(cfg, Options{Namespace: namespace}))
	expect.Eventually(t, "the role to take effect", func() bool {
		_, err := store.List(t.Context(), "q")
		return err == nil
	})
	if err := storetest.Check(t.Context(), store); err != nil {
		t.Error(err)
	}
	if left := secretsOf(t, store); len(left) > 0 {
		t.Errorf("%d Secrets are left", len(left))
	}
}

// A change here strands what older versions have parked.
func TestStoredFormat(t *testing.T) {
	store := newStore(t)
	put(t, store, "alerts", "key-1")
	got := secretsOf(t, store)[0]
	got.ObjectMeta = metav1.ObjectMeta{Name: got.Name, Labels: got.Labels, Annotations: got.Annotations}
	want := corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name:        "lastcall-deb3e366c077c2288d22ec2434789afa-key-1",
			Labels:      map[string]string{"lastcall-k8s.github.io/queue": "deb3e366c077c2288d22ec2434789afa"},
			Annotations: map[string]string{"lastcall-k8s.github.io/queue-name": "alerts"},
		},
		Type:      "lastcall-k8s.github.io/parked",
		Immutable: new(true),
		Data:      map[string][]byte{"blob": []byte("blob")},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %v\nwant %v", &got, &want)
	}
}

func TestIdleListingIsOneRequestForLabelledMetadata(t *testing.T) {
	var requests []string
	cfg := testenv.Config(t)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			requests = append(requests, fmt.Sprint(r.Method, " ", r.URL.Path, " ", r.URL.Query(), " ", r.Header.Get("Accept")))
			return next.RoundTrip(r)
		})
	})
	store := expect.Must(New(cfg, Options{Namespace: testenv.Namespace(t)}))
	expect.Must(store.List(t.Context(), "alerts"))
	requests = nil
	expect.Must(store.List(t.Context(), "alerts"))
	want := "GET /api/v1/namespaces/" + store.namespace + "/secrets " +
		"map[labelSelector:[lastcall-k8s.github.io/queue=deb3e366c077c2288d22ec2434789afa]] " +
		"application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;"
	if len(requests) != 1 || !strings.HasPrefix(requests[0], want) {
		t.Errorf("got %q, want one %q", requests, want)
	}
}

func TestMissingNamespaceIsNotSuccess(t *testing.T) {
	store := expect.Must(New(testenv.Config(t), Options{Namespace: "typo"}))
	for range 2 {
		_, listErr := store.List(t.Context(), "q")
		for _, err := range []error{listErr, store.Put(t.Context(), "q", "k", nil)} {
			if err == nil || errors.Is(err, flush.ErrNotFound) || !strings.Contains(err.Error(), `namespaces "typo" not found`) {
				t.Errorf("got %v", err)
			}
		}
	}
}

func TestSecretKeptByAFinalizerIsGone(t *testing.T) {
	store := newStore(t)
	put(t, store, "q", "k")
	secret := secretsOf(t, store)[0]
	secret.Finalizers = []string{"example.com/backup"}
	expect.Must(admin(t).CoreV1().Secrets(store.namespace).Update(t.Context(), &secret, metav1.UpdateOptions{}))

	if err := store.Delete(t.Context(), "q", "k"); err != nil {
		t.Fatal(err)
	}
	if keys := expect.Must(store.List(t.Context(), "q")); len(keys) > 0 {
		t.Errorf("listed %q", keys)
	}
	if _, err := store.Get(t.Context(), "q", "k"); !errors.Is(err, flush.ErrNotFound) {
		t.Errorf("Get: %v", err)
	}
}

// Neither a request to wait nor a proxy's 404 may be taken at its word.
func TestRefusalsAreReturnedAtOnce(t *testing.T) {
	for _, code := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable, http.StatusNotFound, http.StatusConflict} {
		var calls atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			calls.Add(1)
			w.Header().Set("Retry-After", "1")
			http.Error(w, "no", code)
		}))
		store := expect.Must(New(&rest.Config{Host: server.URL}, Options{Namespace: "ns"}))
		_, getErr := store.Get(t.Context(), "q", "k")
		for i, err := range []error{getErr, store.Put(t.Context(), "q", "k", nil), store.Delete(t.Context(), "q", "k")} {
			if err == nil || errors.Is(err, flush.ErrNotFound) {
				t.Errorf("status %d, call %d: got %v", code, i, err)
			}
		}
		if got := calls.Load(); got != 3 {
			t.Errorf("status %d: 3 calls made %d requests", code, got)
		}
		server.Close()
	}
}

func TestBlobsAreNotLoggedAtAnyVerbosity(t *testing.T) {
	store := newStore(t)
	ctx := logr.NewContext(t.Context(), funcr.New(func(_, line string) { t.Errorf("logged %.100s", line) }, funcr.Options{Verbosity: 10}))
	if err := store.Put(ctx, "q", "k", []byte("private")); err != nil {
		t.Fatal(err)
	}
	expect.Must(store.Get(ctx, "q", "k"))
}

func TestNamespaceSetting(t *testing.T) {
	defer func(path string) { setting.NamespaceFile = path }(setting.NamespaceFile)
	for _, tc := range []struct{ option, variable, file, want, wantErr string }{
		{option: " Team-A\n", variable: "b", file: "c", want: "team-a"},
		{variable: "b\n", file: "c", want: "b"},
		{option: " ", file: "c\n", want: "c"},
		{wantErr: "set Options.Namespace or POD_NAMESPACE"},
		{option: "a/b", wantErr: `Namespace "a/b" is not valid`},
	} {
		t.Setenv("POD_NAMESPACE", tc.variable)
		setting.NamespaceFile = filepath.Join(t.TempDir(), "namespace")
		if tc.file != "" {
			if err := os.WriteFile(setting.NamespaceFile, []byte(tc.file), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		store, err := New(&rest.Config{}, Options{Namespace: tc.option})
		if err != nil && (tc.wantErr == "" || !strings.Contains(err.Error(), tc.wantErr)) || err == nil && store.namespace != tc.want {
			t.Errorf("%+v: got %+v, %v", tc, store, err)
		}
	}
	if _, err := New(nil, Options{Namespace: "a"}); err == nil {
		t.Error("a nil configuration was accepted")
	}
}

func TestOnlyTheAPIServerIsBelieved(t *testing.T) {
	for name, answer := range sinktest.ProxyAnswers("SECRET") {
		t.Run(name, func(t *testing.T) {
			var calls atomic.Int32
			proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				calls.Add(1)
				answer(w, r)
			}))
			defer proxy.Close()
			store := expect.Must(New(&rest.Config{Host: proxy.URL, BearerToken: "SECRET"}, Options{Namespace: "ns"}))
			_, getErr := store.Get(t.Context(), "q", "k")
			_, listErr := store.List(t.Context(), "q")
			for i, err := range []error{getErr, listErr, store.Put(t.Context(), "q", "k", nil), store.Delete(t.Context(), "q", "k")} {
				if err == nil || errors.Is(err, flush.ErrNotFound) || strings.Contains(err.Error(), "SECRET") {
					t.Errorf("call %d: got %v", i, err)
				}
			}
			expect.Equal(t, "requests", calls.Load(), 4)
		})
	}
}
