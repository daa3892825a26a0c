package slack_test

import (
	"bytes"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/sinktest"
)

// failingIf returns a client for hook, whose calls get the status if fails says so.
func failingIf(hook *webhook, status int, fails func(body string) bool) *http.Client {
	return sinktest.Client(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if fails(string(body)) {
			http.Error(w, `{"id":"web.incoming_webhook.general.app_error"}`, status)
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		hook.ServeHTTP(w, r)
	})
}

func (h *webhook) lines() []string {
	return slices.Sorted(strings.SplitSeq(strings.Join(h.texts, "\n"), "\n"))
}

// Mattermost answers 400 while its database is down.
func TestAnOutageWith400LosesNothing(t *testing.T) {
	for _, messages := range []int{1, 100} {
		for _, outage := range []time.Duration{2 * time.Second, 10 * time.Minute} {
			synctest.Test(t, func(t *testing.T) {
				hook, end, calls := newWebhook(t), time.Now().Add(outage), 0
				q, _ := sinktest.Queue(t, newSink(t, failingIf(hook, http.StatusBadRequest, func(string) bool {
					calls++
					return time.Now().Before(end)
				})), flush.QueueOptions{})
				sinktest.Send(t, q, sinktest.Numbered(messages)...)
				time.Sleep(outage + 6*time.Minute)
				sinktest.Drain(t, q)
				if !slices.Equal(hook.lines(), sinktest.Numbered(messages)) || calls > 200 { // Ten minutes have about 35 pauses.
					t.Errorf("%d messages, %v: got %+v after %d calls", messages, outage, q.Stats(), calls)
				}
			})
		}
	}
}

func TestOthersGetPastATextThatAFirewallRefuses(t *testing.T) {
	for _, status := range []int{http.StatusBadRequest, http.StatusForbidden, http.StatusBadGateway} {
		for _, bad := range []int{0, 7, 19} {
			synctest.Test(t, func(t *testing.T) {
				hook, texts := newWebhook(t), sinktest.Numbered(20)
				q, _ := sinktest.Queue(t, newSink(t, failingIf(hook, status, func(body string) bool {
					return strings.Contains(body, texts[bad])
				})), flush.QueueOptions{})
				sinktest.Send(t, q, texts...)
				time.Sleep(15 * time.Second)
				expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 20, Delivered: 19, Pending: 1})
				if want := slices.Concat(texts[:bad], texts[bad+1:]); !slices.Equal(hook.lines(), want) {
					t.Errorf("%d for message %d: got %q", status, bad, hook.texts)
				}
			})
		}
	}
}
