package destination

import (
	"encoding/json"
	"flag"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/incident"
	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

func TestAReplacedFileIsReadAgain(t *testing.T) {
	requests := make(chan string, 10)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var event struct{ ID string }
		_ = json.NewDecoder(r.Body).Decode(&event)
		requests <- strings.Join(strings.Fields(r.URL.Path+" "+r.Header.Get("Authorization")+" "+event.ID), " ")
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer server.Close()
	dir := t.TempDir()
	replace := func(name, text string) string {
		expect.NoError(t, os.WriteFile(filepath.Join(dir, "next"), []byte(text), 0o600))
		expect.NoError(t, os.Rename(filepath.Join(dir, "next"), filepath.Join(dir, name)))
		return filepath.Join(dir, name)
	}
	var opts Options
	fs := flag.NewFlagSet("", flag.ContinueOnError)
	opts.BindFlags(fs)
	expect.NoError(t, fs.Parse([]string{
		"--telegram-token-file", replace("token", "1:old"), "--telegram-chat-id=5", "--telegram-base-url", server.URL,
		"--slack-webhook-url-file", replace("slack", server.URL+"/old"),
		"--http-url-file", replace("url", server.URL+"/old"), "--http-authorization-file", replace("authorization", "old"),
	}))
	telegram, slack, events := expect.Must(opts.telegram()), expect.Must(opts.slack()), expect.Must(opts.http())
	text := []flush.Item[string]{{ID: "1", Value: "text"}}
	post := func(i incident.Incident) string {
		_, err := events.Deliver(t.Context(), []flush.Item[httpMessage]{{ID: "from-the-queue", Value: httpMessage{Incident: i}}})
		expect.Error(t, err, "401")
		return <-requests
	}
	expect.Equal(t, "HTTP, with an incident of the first release", post(incident.Incident{}), "/old old from-the-queue")

	replace("token", "1:new\n")
	replace("slack", server.URL+"/new")
	replace("url", server.URL+"/new")
	replace("authorization", "new")
	for want, sink := range map[string]flush.Sink[string]{"/bot1:new/sendMessage": telegram, "/new": slack} {
		_, err := sink.Deliver(t.Context(), text)
		expect.Error(t, err, "401")
		expect.Equal(t, "the chat", <-requests, want)
	}
	expect.Equal(t, "HTTP", post(killIn("web")), "/new new web")

	replace("url", "not a URL")
	expect.Equal(t, "with a bad value", post(killIn("web")), "/new new web")
	expect.NoError(t, os.Remove(filepath.Join(dir, "url")))
	expect.Equal(t, "with no file", post(killIn("web")), "/new new web")
}
