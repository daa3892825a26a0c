package post

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/lastcall-k8s/lastcall/internal/fault"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/sinktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func endpoint(t *testing.T, rawURL string, header http.Header, client *http.Client) *Endpoint {
	t.Helper()
	u, err := ParseURL("URL", rawURL)
	if err != nil {
		t.Fatal(err)
	}
	return New("test", u, "application/json", header, client)
}

func TestBadURLsAreNamedButNotQuoted(t *testing.T) {
	for value, want := range map[string]string{
		" \n":                         "is empty",
		"hooks.invalid/SECRET":        "must start with",
		"ftp://hooks.invalid/SECRET":  "must start with",
		"https:///SECRET":             "has no host",
		"https://h.invalid/SECRET%zz": "not a valid URL",
		"https://h.invalid/SECRET x":  "not a valid URL",
		"https://h.invalid:SECRET/":   "not a valid URL",
		"https://h.invalid:80800/":    "port",
	} {
		_, err := ParseURL("WebhookURL", value)
		if text := fmt.Sprint(err); !strings.HasPrefix(text, "WebhookURL ") || !strings.Contains(text, want) || strings.Contains(text, "SECRET") {
			t.Errorf("%q: got %v, want %q", value, err, want)
		}
	}
}

func TestNoRedirectIsFollowed(t *testing.T) {
	for _, status := range []int{301, 302, 303, 307, 308} {
		var calls atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if calls.Add(1) == 1 {
				http.Redirect(w, r, "/elsewhere", status)
			}
		}))
		client := server.Client()
		answer, err := endpoint(t, server.URL, nil, client).Post(t.Context(), nil)
		server.Close()
		if err != nil || answer.Status != status || calls.Load() != 1 {
			t.Errorf("%d: got %d, %v after %d calls", status, answer.Status, err, calls.Load())
		}
		if client.CheckRedirect != nil {
			t.Error("the caller's client was modified")
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestAnEndlessBodyIsCut(t *testing.T) {
	client := &http.Client{Transport: sinktest.Transport(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: 500, Body: io.NopCloser(endless{})}, nil
	})}
	e := endpoint(t, "https://h.invalid", nil, client)
	answer, err := e.Post(t.Context(), nil)
	if err != nil || len(answer.Body) != maxBodyBytes {
		t.Errorf("read %d bytes, %v", len(answer.Body), err)
	}
}

func TestAStalledBodyKeepsItsStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := &http.Client{Transport: sinktest.Transport(func(r *http.Request) (*http.Response, error) {
			body, w := io.Pipe()
			context.AfterFunc(r.Context(), func() { w.CloseWithError(r.Context().Err()) })
			return &http.Response{StatusCode: 202, Body: body}, nil
		})}
		start := time.Now()
		answer, err := endpoint(t, "https://h.invalid", nil, client).Post(t.Context(), nil)
		if err != nil || answer.Status != 202 || !answer.Broken || time.Since(start) != maxBodyTime {
			t.Errorf("got %+v, %v after %v", answer, err, time.Since(start))
		}
	})
}

func TestErrorsHoldNoSecret(t *testing.T) {
	const secretURL = "https://user:SECRET-password@h.invalid/bot1:SECRET-token/send?key=SECRET-query"
	header := http.Header{"X-Key": {"Bearer SECRET-header"}}
	e := endpoint(t, secretURL, header, &http.Client{Transport: sinktest.Transport(func(r *http.Request) (*http.Response, error) {
		return nil, fmt.Errorf("tracing %s %v: %w", r.URL, r.Header, context.DeadlineExceeded)
	})})
	_, err := e.Post(t.Context(), nil)
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("the cause is lost: %v", err)
	}
	wantNoSecret(t, err)
}

func wantNoSecret(t *testing.T, err error) {
	t.Helper()
	if err == nil {
		t.Error("got no error")
	}
	for ; err != nil; err = errors.Unwrap(err) {
		if text := fmt.Sprintf("%v %#v", err, err); strings.Contains(text, "SECRET") {
			t.Errorf("leak: %s", text)
		}
	}
}

// net/http quotes what it cannot parse.
func TestAMalformedAnswerIsNotQuoted(t *testing.T) {
	for _, answer := range []string{
		"SECRET\r\n\r\n",
		"HTTP/1.1 SECRET\r\n\r\n",
		"HTTP/1.1 200 OK\r\nSECRET\r\n\r\n",
		"HTTP/1.1 200 OK\r\nContent-Length: SECRET\r\n\r\n",
		"HTTP/1.1 302 Found\r\nLocation: /%zzSECRET\r\nContent-Length: 0\r\n\r\n",
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				fmt.Fprint(conn, answer)
				conn.Close()
			}
		}))
		_, err := endpoint(t, server.URL, nil, server.Client()).Post(t.Context(), nil)
		server.Close()
		wantNoSecret(t, err)
		expect.Equal(t, "the doubt", fault.Of(err), fault.Failure)
	}
}

func TestAFailedConnectionNamesItsCause(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	post := func(client *http.Client) error {
		_, err := endpoint(t, server.URL+"/SECRET", nil, client).Post(t.Context(), nil)
		wantNoSecret(t, err)
		return err
	}
	expect.Error(t, post(nil), "failed to verify certificate")
	expect.Error(t, post(server.Client()), "closed with no answer")
	server.Close()
	err := post(server.Client())
	expect.Error(t, err, "connection refused")
	expect.Equal(t, "the doubt", fault.Of(err), fault.Certain)
}

func TestRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		soon := time.Now().Add(90 * time.Second).UTC()
		for value, want := range map[string]time.Duration{
			"7": 7 * time.Second, " 7 ": 7 * time.Second, "0": 0, "": 0, "-3": 0, "soon": 0,
			"9999999999999":                 maxWait,
			strings.Repeat("9", 40):         maxWait,
			soon.Format(http.TimeFormat):    90 * time.Second,
			soon.Format(time.RFC850):        90 * time.Second,
			soon.Format(time.ANSIC):         90 * time.Second,
			"Mon, 01 Jan 1990 00:00:00 GMT": 0,
			"Fri, 31 Dec 9999 00:00:00 GMT": maxWait,
		} {
			if got := (Answer{Header: http.Header{"Retry-After": {value}}}).RetryAfter(); got != want {
				t.Errorf("%q: got %v, want %v", value, got, want)
			}
		}
	})
}
