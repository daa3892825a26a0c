package kubeevents_test

import (
	"maps"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/dirstore"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
)

// The folders were written by earlier releases, and must never change. store-v2
// holds what one recorder has parked, and what another had saved when it was killed.
func TestEventsStoredByEarlierReleasesArrive(t *testing.T) {
	for _, c := range []struct {
		folder, namespace, annotated string
		stats                        flush.Stats
	}{
		{"testdata/store-v1", "golden", "web.d234ccf5243000099w6j7", flush.Stats{Accepted: 5, Delivered: 4, Rejected: 1}},
		{"testdata/store-v2", "golden-v2", "web.d234ccf5243000095s6mkwgmr7v", flush.Stats{Accepted: 6, Delivered: 5, Rejected: 1}},
	} {
		t.Run(c.namespace, func(t *testing.T) {
			_, err := admin(t).CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: c.namespace}}, metav1.CreateOptions{})
			if !apierrors.IsAlreadyExists(err) { // as it does when the test is repeated
				expect.NoError(t, err)
			}
			dir := t.TempDir()
			expect.NoError(t, os.CopyFS(dir, os.DirFS(c.folder)))

			r, log := newRecorder(t, testenv.Config(t), flush.QueueOptions{Store: expect.Must(dirstore.New(dir))})
			expect.Eventually(t, "the stored Events", func() bool { return r.Stats() == c.stats })
			if got, want := counts(t, c.namespace), map[string]int32{"once <é>": 1, "repeated": 100, "no action": 1}; !maps.Equal(got, want) {
				t.Errorf("got %v, want %v\n%s", got, want, log)
			}
			e := expect.Must(admin(t).EventsV1().Events(c.namespace).Get(t.Context(), c.annotated, metav1.GetOptions{}))
			if e.Annotations["trace"] != "1" || e.Related.Name != "node-1" || e.EventTime.UTC().Year() != 2000 || e.ReportingController != controller {
				t.Errorf("got %+v", e)
			}
		})
	}
}
