package slack_test

import (
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf16"

	"go.uber.org/goleak"
	"golang.org/x/time/rate"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/slack"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/sinktest"
)

const hookPath = "/services/T0/B0/SECRET-of-the-hook"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// webhook stands in for Slack, and fails the test on a breach of its limits.
type webhook struct {
	t     *testing.T
	rate  *rate.Limiter
	texts []string
}

func newWebhook(t *testing.T) *webhook { return &webhook{t: t, rate: rate.NewLimiter(1, 3)} }

func (h *webhook) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	payload := struct {
		Text   string `json:"text"`
		Markup bool   `json:"mrkdwn"`
	}{Markup: true}
	err := json.NewDecoder(r.Body).Decode(&payload)
	switch {
	case r.Method != http.MethodPost || r.URL.Path != hookPath || r.Header.Get("Content-Type") != "application/json":
		h.t.Errorf("got %s %s with %v", r.Method, r.URL, r.Header)
	case !h.rate.Allow():
		h.t.Error("too many requests")
	case err != nil || strings.Contains(payload.Text, "REFUSED"):
		http.Error(w, "no_text", http.StatusBadRequest)
		return
	case strings.TrimSpace(payload.Text) == "" || len(utf16.Encode([]rune(payload.Text))) > 4000:
		h.t.Errorf("got a text of %d bytes", len(payload.Text))
	case payload.Markup || strings.ContainsAny(payload.Text, "<>"):
		h.t.Errorf("got live markup: %+v", payload)
	}
	h.texts = append(h.texts, payload.Text)
	fmt.Fprint(w, "ok")
}

func newSink(t *testing.T, client *http.Client) *slack.Sink {
	t.Helper()
	sink, err := slack.New(slack.Options{WebhookURL: "https://hooks.invalid" + hookPath, HTTPClient: client})
	if err != nil {
		t.Fatal(err)
	}
	return sink
}

// deliver sends texts through a queue on a fake clock.
func deliver(t *testing.T, texts ...string) (posted []string, stats flush.Stats, took time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		hook, start := newWebhook(t), time.Now()
		q, _ := sinktest.Queue(t, newSink(t, sinktest.Client(hook.ServeHTTP)), flush.QueueOptions{})
		sinktest.Send(t, q, texts...)
		sinktest.Drain(t, q)
		posted, stats, took = hook.texts, q.Stats(), time.Since(start)
	})
	return posted, stats, took
}

func TestTextIsEscapedAndTheURLStaysSecret(t *testing.T) {
	hook := newWebhook(t)
	var dropped atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if dropped.Load() {
			panic(http.ErrAbortHandler)
		}
		hook.ServeHTTP(w, r)
	}))
	defer server.Close()
	sink, err := slack.New(slack.Options{WebhookURL: " " + server.URL + hookPath + "\n"})
	if err != nil {
		t.Fatal(err)
	}
	n, err := sink.Deliver(t.Context(), sinktest.Items(`<!channel> *a* & "b" &lt;`))
	if want := []string{`&lt;!channel&gt; *a* &amp; "b" &amp;lt;`}; n != 1 || err != nil || !slices.Equal(hook.texts, want) {
		t.Errorf("got %d, %v, %q", n, err, hook.texts)
	}

	dropped.Store(true)
	_, err = sink.Deliver(t.Context(), sinktest.Items("text"))
	sinktest.WantMark(t, err, sinktest.Unmarked)
	if strings.Contains(err.Error(), "SECRET") {
		t.Errorf("leak: %v", err)
	}
}

func TestABadURL(t *testing.T) {
	_, err := slack.New(slack.Options{WebhookURL: "hooks.invalid" + hookPath})
	if text := fmt.Sprint(err); !strings.Contains(text, "WebhookURL") || strings.Contains(text, "SECRET") {
		t.Errorf("got %v", err)
	}
}

func TestSuccessAsCompatibleChatsSayIt(t *testing.T) {
	for body, status := range map[string]int{"ok": 200, "": 204, `{"ok":true}`: 200, `{"id":"1"}`: 201} {
		if n, err := newSink(t, sinktest.Answering(status, "", body)).Deliver(t.Context(), sinktest.Items("text")); n != 1 || err != nil {
			t.Errorf("%d %s: got %d, %v", status, body, n, err)
		}
	}
}

func TestMentionsStayText(t *testing.T) {
	// A "~" stands for the zero-width space.
	for _, want := range []string{
		"@~channel", "hi @~ALL.", "(@~alice)", "a.@~here", "_@~channel_", "@~@~channel", "x@~everyone", "ops@example.com img@sha256:0 a @ b @",
	} {
		posted, _, _ := deliver(t, strings.ReplaceAll(want, "~", ""))
		if got := strings.ReplaceAll(posted[0], "\u200b", "~"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestMaxLength(t *testing.T) {
	opts := slack.Options{WebhookURL: `"https://hooks.invalid` + hookPath + `"`}
	for _, opts.MaxLength = range []int{-1, 99, 40_001} {
		_, err := slack.New(opts)
		expect.Error(t, err, "MaxLength")
	}
	synctest.Test(t, func(t *testing.T) {
		hook, text := newWebhook(t), strings.Repeat("@a & b,", 1000)
		opts.MaxLength, opts.HTTPClient = 2000, sinktest.Client(hook.ServeHTTP)
		_, err := expect.Must(slack.New(opts)).Deliver(t.Context(), sinktest.Items(text))
		expect.NoError(t, err)
		for _, part := range hook.texts {
			if length := len([]rune(part)); length > 2000 {
				t.Errorf("a post has %d characters", length)
			}
		}
		expect.Equal(t, "the text", html.UnescapeString(strings.ReplaceAll(strings.Join(hook.texts, ""), "\u200b", "")), text)
	})
}

func TestABacklogBecomesDigests(t *testing.T) {
	texts := sinktest.Numbered(200)
	posted, _, took := deliver(t, texts...)
	if strings.Join(posted, "\n") != strings.Join(texts, "\n") || len(posted) > 4 || took > 9*time.Second {
		t.Errorf("got %d calls in %v: %.200q", len(posted), took, posted)
	}
}

func TestSplittingNeverCutsAnEscape(t *testing.T) {
	text := strings.Repeat("a&<😀>", 3000)
	posted, stats, _ := deliver(t, text)
	var got strings.Builder
	for _, part := range posted {
		got.WriteString(html.UnescapeString(part))
	}
	if got.String() != text || stats.Delivered != 1 {
		t.Errorf("got %d of %d bytes in %d parts; %+v", got.Len(), len(text), len(posted), stats)
	}
}

func TestOnlyBadMessagesAreRejected(t *testing.T) {
	posted, stats, _ := deliver(t, "a", "b", " ", "c", "REFUSED", "d")
	if strings.Join(posted, "\n") != "a\nb\nc\nd" || stats.Rejected != 2 || stats.Delivered != 4 {
		t.Errorf("got %q, %+v", posted, stats)
	}
}

func TestAnswersAreClassified(t *testing.T) {
	for _, c := range []struct {
		status           int
		retryAfter, body string
		want             sinktest.Mark
	}{
		{400, "", "invalid_payload", sinktest.Unmarked},
		{400, "", `{"id":"web.incoming_webhook.invalid.app_error"}`, sinktest.Unmarked},
		{400, "", "no_text", flush.Permanent},
		{400, "", "user_not_found", flush.BadDestination},
		{400, "", "invalid_token\n", flush.BadDestination},
		{400, "", "<html>SECRET", sinktest.Unmarked},
		{401, "", "bad token U0VDUkVU SECRET", flush.BadDestination},
		{422, "", `{"ok":false,"error":"cannot post SECRET"}`, sinktest.Unmarked},
		{403, "", "action_prohibited", flush.BadDestination},
		{404, "", "channel_not_found", flush.BadDestination},
		{404, "", "Cannot POST " + hookPath, flush.BadDestination},
		{410, "", "channel_is_archived", flush.BadDestination},
		{302, "", "", flush.BadDestination},
		{200, "", "<html>Sign in</html>", flush.BadDestination},
		{200, "", `{"ok":false,"error":"channel_not_found"}`, flush.BadDestination},
		{200, "", `{"ok":false}`, flush.BadDestination},
		{200, "", `{"ok":false,"error":"msg_too_long"}`, flush.Permanent},
		{200, "3", `{"ok":false,"error":"ratelimited"}`, sinktest.After(3 * time.Second)},
		{429, "30", "rate_limited", sinktest.After(30 * time.Second)},
		{429, "1500", `{"retry_after":1.5}`, sinktest.After(time.Minute)},
		{429, "86400", "", sinktest.After(time.Minute)},
		{500, "", "rollup_error", sinktest.Unmarked},
	} {
		t.Run(fmt.Sprint(c.status, c.body), func(t *testing.T) {
			n, err := newSink(t, sinktest.Answering(c.status, c.retryAfter, c.body)).Deliver(t.Context(), sinktest.Items("text"))
			sinktest.WantMark(t, err, c.want)
			if n != 0 || strings.Contains(err.Error(), "SECRET") {
				t.Errorf("got %d, %v", n, err)
			}
		})
	}
}

func TestSlacksOwnReasonIsGiven(t *testing.T) {
	_, err := newSink(t, sinktest.Answering(410, "", "channel_is_archived\n")).Deliver(t.Context(), sinktest.Items("text"))
	expect.Error(t, err, "slack: 410 Gone: channel_is_archived")
}
