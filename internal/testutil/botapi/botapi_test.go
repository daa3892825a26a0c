package botapi_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/testutil/botapi"
)

const (
	sendPath = "/bot" + botapi.Token + "/sendMessage"
	hello    = `{"chat_id":-1,"text":"hello"}`
)

func call(api *botapi.Server, path, body string) (status int, answer string) {
	req := httptest.NewRequest(http.MethodPost, path, strings.NewReader(body))
	req.Header.Set("Content-Type", "application/json")
	w := httptest.NewRecorder()
	api.ServeHTTP(w, req)
	return w.Code, w.Body.String()
}

func TestLimitsAreEnforced(t *testing.T) {
	text := func(s string) string { return `{"chat_id":1,"text":"` + s + `"}` }
	for _, c := range []struct {
		path, body string
		status     int
		answer     string
	}{
		{sendPath, text(strings.Repeat("ж", 4096)), 200, `"ok":true`},
		{"/bot1:wrong/sendMessage", hello, 401, "Unauthorized"},
		{"/bot" + botapi.Token + "/shout", hello, 404, "Not Found"},
		{sendPath, text(strings.Repeat("😀", 2049)), 400, "message is too long"},
		{sendPath, text("x" + strings.Repeat(" ", 32768)), 400, "text is too long"},
		{sendPath, text(""), 400, "message text is empty"},
		{sendPath, text(`\t\u200b`), 400, "text must be non-empty"},
		{sendPath, text("\xff"), 400, "UTF-8"},
		{sendPath, `{"text":"x"}`, 400, "chat_id is empty"},
		{sendPath, `{"chat_id":1,"text":"x","link_preview_options":null}`, 400, "null"},
		{sendPath, `{"chat_id":1,"text":"x","entities":[{"type":"code","length":2}]}`, 400, "ENTITY_BOUNDS_INVALID"},
	} {
		if status, answer := call(&botapi.Server{}, c.path, c.body); status != c.status || !strings.Contains(answer, c.answer) {
			t.Errorf("%.60s: got %d %.100s, want %d %s", c.body, status, answer, c.status, c.answer)
		}
	}
}

func TestRatesAreEnforced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for pause, want := range map[time.Duration]int{0: 3, time.Second: 20} {
			api := &botapi.Server{}
			var answer string
			for range 30 {
				_, answer = call(api, sendPath, hello)
				time.Sleep(pause)
			}
			if got := len(api.Messages()); got != want || !strings.Contains(answer, `"retry_after":`) {
				t.Errorf("every %v: accepted %d, want %d; last answer %s", pause, got, want, answer)
			}
		}
	})
}

func TestPlainTextGainsLinks(t *testing.T) {
	api := &botapi.Server{}
	call(api, sendPath, `{"chat_id":1,"text":"@admin img@sha256 /healthz /var/log ns/name https://host"}`)
	if m := api.Messages()[0]; !slices.Equal(m.Live, []string{"@admin", "/healthz"}) || !m.Preview {
		t.Errorf("got %+v", m)
	}
}

func TestDownDropsARealConnection(t *testing.T) {
	api := &botapi.Server{}
	api.SetMode(botapi.Down)
	server := httptest.NewServer(api)
	defer server.Close()
	if resp, err := server.Client().Post(server.URL+sendPath, "application/json", strings.NewReader(hello)); err == nil {
		resp.Body.Close()
		t.Errorf("got %s", resp.Status)
	}
}

func TestAClientThatGivesUpPostsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &botapi.Server{}
		api.SetDelay(time.Minute)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		req := httptest.NewRequestWithContext(ctx, http.MethodPost, sendPath, io.NopCloser(strings.NewReader(hello)))
		req.Header.Set("Content-Type", "application/json")
		if resp, err := api.RoundTrip(req); err == nil {
			resp.Body.Close()
			t.Errorf("got %s", resp.Status)
		}
		if len(api.Messages()) != 0 || len(api.Calls()) != 1 {
			t.Errorf("got %+v, %+v", api.Messages(), api.Calls())
		}
	})
}
