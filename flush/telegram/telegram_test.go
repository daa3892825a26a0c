package telegram_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/telegram"
	"github.com/lastcall-k8s/lastcall/internal/testutil/botapi"
	"github.com/lastcall-k8s/lastcall/internal/testutil/sinktest"
)

const group = "-100200"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newSink(t *testing.T, chatID string, transport http.RoundTripper) *telegram.Sink {
	t.Helper()
	sink, err := telegram.New(telegram.Options{
		Token: botapi.Token, ChatID: chatID, BaseURL: "https://bot.invalid", HTTPClient: &http.Client{Transport: transport},
	})
	if err != nil {
		t.Fatal(err)
	}
	return sink
}

func TestSettingsAsPeopleWriteThem(t *testing.T) {
	api := &botapi.Server{}
	server := httptest.NewServer(http.StripPrefix("/proxy", api))
	defer server.Close()
	sink, err := telegram.New(telegram.Options{
		Token: " bot" + botapi.Token + "\n", ChatID: "\t@ops_alerts\r\n", BaseURL: " " + server.URL + "/proxy/\n", TopicID: 7,
	})
	if err != nil {
		t.Fatal(err)
	}
	const text = "*a* _b_ <b>c</b> [d](e) `f"
	if n, err := sink.Deliver(t.Context(), sinktest.Items(text)); n != 1 || err != nil {
		t.Fatalf("got %d, %v", n, err)
	}
	if m := api.Messages()[0]; m.ChatID != "@ops_alerts" || m.TopicID != 7 || m.Text != text || m.Preview {
		t.Errorf("got %+v", m)
	}
}

func TestBadSettings(t *testing.T) {
	for _, c := range []struct {
		opts telegram.Options
		want string
	}{
		{telegram.Options{ChatID: "1"}, "no Token"},
		{telegram.Options{Token: "SECRET", ChatID: "1"}, "Token must"},
		{telegram.Options{Token: "1:SECRET/x", ChatID: "1"}, "Token must"},
		{telegram.Options{Token: "1:SEC\nRET", ChatID: "1"}, "Token must"},
		{telegram.Options{Token: "1:" + strings.Repeat("SECRET", 14), ChatID: "1"}, "80 bytes"},
		{telegram.Options{Token: `1:SECRET"`, ChatID: "1"}, "quotes"},
		{telegram.Options{Token: "1:SECRET", ChatID: `1"`}, "quotes"},
		{telegram.Options{Token: "1:SECRET"}, "no ChatID"},
		{telegram.Options{Token: "1:SECRET", ChatID: "ops"}, "ChatID must"},
		{telegram.Options{Token: "-100", ChatID: "1:SECRET"}, "ChatID must"},
		{telegram.Options{Token: "1:SECRET", ChatID: "1", BaseURL: "bot.invalid"}, "BaseURL must"},
		{telegram.Options{Token: "1:SECRET", ChatID: "1", TopicID: -1}, "TopicID must"},
	} {
		_, err := telegram.New(c.opts)
		if text := fmt.Sprint(err); !strings.Contains(text, c.want) || strings.Contains(text, "SECRET") {
			t.Errorf("%+v: got %v, want %q", c.opts, err, c.want)
		}
	}
}

func TestAnswersAreClassified(t *testing.T) {
	says := func(description string) string { return fmt.Sprintf(`{"ok":false,"description":%q}`, description) }
	for _, c := range []struct {
		status           int
		retryAfter, body string
		want             sinktest.Mark
	}{
		{400, "", says("Bad Request: message is too long"), flush.Permanent},
		{400, "", says("Bad Request: text must be non-empty"), flush.Permanent},
		{400, "", says("Bad Request: ENTITIES_TOO_LONG"), flush.Permanent},
		{400, "", says("Bad Request: can't parse entities: stand-in-secret"), flush.Permanent},
		{400, "", says("Bad Request: no text for stand-in-secret"), sinktest.Unmarked},
		{413, "", "<html>", sinktest.Unmarked},
		{400, "", says("Bad Request: chat not found"), flush.BadDestination},
		{400, "", says("Bad Request: chat_id is empty"), flush.BadDestination},
		{400, "", says("Bad Request: message thread not found"), flush.BadDestination},
		{400, "", says("Bad Request: have no rights to send a message"), flush.BadDestination},
		{400, "", says("Bad Request: TOPIC_CLOSED"), flush.BadDestination},
		{400, "", says("Bad Request: logged out"), sinktest.Unmarked},
		{400, "", "<html>", sinktest.Unmarked},
		{401, "", says("Unauthorized"), flush.BadDestination},
		{403, "", says("Forbidden: bot was blocked by the user"), flush.BadDestination},
		{404, "", says("no route for /bot" + botapi.Token + "/sendMessage"), flush.BadDestination},
		{421, "", says("Misdirected Request"), flush.BadDestination},
		{302, "", "", flush.BadDestination},
		{200, "", "<html>Sign in</html>", flush.BadDestination},
		{429, "", `{"ok":false,"parameters":{"retry_after":7}}`, sinktest.After(7 * time.Second)},
		{429, "", `{"ok":false,"parameters":{"retry_after":1e30}}`, sinktest.After(24 * time.Hour)},
		{429, "9", "<html>", sinktest.After(9 * time.Second)},
		{429, "", "", sinktest.Unmarked},
		{500, "", says("Internal Server Error: restart"), sinktest.Unmarked},
		{502, "", "<html>", sinktest.Unmarked},
	} {
		t.Run(fmt.Sprint(c.status, c.body), func(t *testing.T) {
			n, err := newSink(t, group, sinktest.Answering(c.status, c.retryAfter, c.body).Transport).Deliver(t.Context(), sinktest.Items("text"))
			sinktest.WantMark(t, err, c.want)
			if n != 0 || strings.Contains(err.Error(), "stand-in-secret") || !strings.Contains(err.Error(), fmt.Sprint(c.status)) {
				t.Errorf("got %d, %v", n, err)
			}
		})
	}
}

func TestAFailedConnectionHidesTheToken(t *testing.T) {
	api := &botapi.Server{}
	api.SetMode(botapi.Down)
	server := httptest.NewServer(api)
	defer server.Close()
	sink, err := telegram.New(telegram.Options{Token: botapi.Token, ChatID: group, BaseURL: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	_, err = sink.Deliver(t.Context(), sinktest.Items("text"))
	sinktest.WantMark(t, err, sinktest.Unmarked)
	if strings.Contains(err.Error(), "stand-in-secret") {
		t.Errorf("leak: %v", err)
	}
}

func TestTextStaysText(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"@admin", "/stop", "/stop@somebot", "😀", " ", "\n", "ns/name", "/var/log", "x", "(", "@", "/"})
	rapid.Check(t, func(rt *rapid.T) {
		text := strings.Repeat(strings.Join(rapid.SliceOfN(pieces, 0, 10).Draw(rt, "text"), ""), rapid.IntRange(1, 30).Draw(rt, "repeats")) + "."
		api := &botapi.Server{}
		if _, err := newSink(t, group, api).Deliver(t.Context(), sinktest.Items(text)); err != nil {
			rt.Fatal(err)
		}
		if m := api.Messages()[0]; len(m.Live) > 0 || m.Text != strings.TrimSpace(text) {
			rt.Fatalf("got %+v", m)
		}
	})
}

func TestRemovedCharactersHideNoMention(t *testing.T) {
	for _, removed := range []string{"\u030a", "\u0333", "\u033f", "\r", "\u202e"} {
		api := &botapi.Server{}
		text := strings.ReplaceAll("@~admin @ad~min /~stop", "~", removed)
		if _, err := newSink(t, group, api).Deliver(t.Context(), sinktest.Items(text)); err != nil {
			t.Fatal(err)
		}
		if m := api.Messages()[0]; len(m.Live) > 0 || m.Text != "@admin @admin /stop" {
			t.Errorf("%+q: got %+v", removed, m)
		}
	}
}

func TestPastedQuotesAreIgnored(t *testing.T) {
	api := &botapi.Server{}
	sink, err := telegram.New(telegram.Options{
		Token: `"` + botapi.Token + `"`, ChatID: "'" + group + "'\n", BaseURL: "“https://bot.invalid”", HTTPClient: &http.Client{Transport: api},
	})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := sink.Deliver(t.Context(), sinktest.Items("text")); err != nil || api.Messages()[0].ChatID != group {
		t.Errorf("got %v, %+v", err, api.Messages())
	}
}

func TestMoreMentionsThanEntities(t *testing.T) {
	api := &botapi.Server{}
	if _, err := newSink(t, group, api).Deliver(t.Context(), sinktest.Items(strings.Repeat("@admin ", 101))); err != nil {
		t.Fatal(err)
	}
	if live := api.Messages()[0].Live; len(live) > 0 {
		t.Errorf("got links %q", live)
	}
}

func TestBlankOrHugeTextCostsNoCall(t *testing.T) {
	api := &botapi.Server{}
	for _, text := range []string{"", " \n\t", "\u00a0\u200b\ufeff", "\x00", "\u2800", strings.Repeat("x", 64<<10+1)} {
		_, err := newSink(t, group, api).Deliver(t.Context(), sinktest.Items(text, "next"))
		sinktest.WantMark(t, err, flush.Permanent)
	}
	if calls := api.Calls(); len(calls) > 0 {
		t.Errorf("got %+v", calls)
	}
}

func TestMigration(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &botapi.Server{}
		api.Migrate(group, -1004503599627370)
		sink := newSink(t, group, api)
		for range 2 {
			if n, err := sink.Deliver(t.Context(), sinktest.Items("text")); n != 1 || err != nil {
				t.Fatalf("got %d, %v", n, err)
			}
		}
		if m := api.Messages(); len(api.Calls()) != 3 || m[1].ChatID != "-1004503599627370" {
			t.Errorf("got %+v in %d calls", m, len(api.Calls()))
		}

		api.Migrate("-1004503599627370", -100200)
		_, err := sink.Deliver(t.Context(), sinktest.Items("in a circle"))
		sinktest.WantMark(t, err, flush.BadDestination)
	})
}

func wantLines(t *testing.T, api *botapi.Server, want []string) {
	t.Helper()
	if got := api.Lines(); !slices.Equal(got, want) {
		t.Errorf("got %d lines %.300q, want %d", len(got), strings.Join(got, "|"), len(want))
	}
}
