//go:build linux || darwin

package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/lastcall-k8s/lastcall/internal/setting"
)

const idMark = "{id}"

// target is one URL, and the request to send there.
type target struct {
	method, url, body string // The URL and the body may hold idMark.
	header            http.Header
	insecure          bool

	scheme, address string
	name            string // It leaves out the password and the query, which may be secret.
}

// at returns a target that sends t's request to the given URL.
func (t target) at(text string) (target, error) {
	if t.url = setting.Unquote(text); !strings.Contains(t.url, "://") {
		t.url = "http://" + t.url
	}
	u, err := url.Parse(t.url)
	if err != nil {
		return t, errors.New("it is not a URL; check its host, port and escapes") // The parser's error can quote a password.
	}
	defaultPort, known := map[string]string{"http": "80", "https": "443", "grpc": ""}[u.Scheme]
	port := cmp.Or(u.Port(), defaultPort)
	t.scheme, t.address, t.name = u.Scheme, net.JoinHostPort(u.Hostname(), port), u.Scheme+"://"+u.Host+u.Path
	switch {
	case !known:
		return t, fmt.Errorf("%s does not begin with http://, https:// or grpc://", t.name)
	case u.Hostname() == "" || !isPort(port):
		return t, fmt.Errorf("%s needs a host and a port, as in %s://127.0.0.1:8080", t.name, u.Scheme)
	case strings.Contains(u.RawQuery, " "):
		return t, fmt.Errorf("the query of %s has a space: write %%20", t.name)
	case t.scheme == "grpc" && strings.Trim(u.Path, "/") != "":
		return t, fmt.Errorf("%s has a path, but only the health service can be called", t.name)
	case t.scheme == "grpc":
		return t.healthCheck(), nil
	}
	return t, nil
}

// healthCheck keeps only t's headers, which become the call's metadata.
func (t target) healthCheck() target {
	const emptyMessage = "\x00\x00\x00\x00\x00" // Not compressed, and of length 0.
	t.method, t.url, t.body = http.MethodPost, "http://"+t.address+"/grpc.health.v1.Health/Check", emptyMessage
	header := http.Header{}
	maps.Copy(header, t.header)
	header.Set("Content-Type", "application/grpc")
	header.Set("Te", "trailers")
	t.header = header
	return t
}

func (t target) hasID() bool {
	return strings.Contains(t.url, idMark) || strings.Contains(t.body, idMark)
}

func (t target) request(ctx context.Context, id string) (*http.Request, error) {
	req, err := http.NewRequestWithContext(ctx, t.method,
		strings.ReplaceAll(t.url, idMark, id), strings.NewReader(strings.ReplaceAll(t.body, idMark, id)))
	if err != nil {
		return nil, err
	}
	req.Header = http.Header{"User-Agent": {"lastcall-check"}, "Accept": {"*/*"}}
	if user := req.URL.User; user != nil {
		password, _ := user.Password()
		req.SetBasicAuth(user.Username(), password)
	}
	maps.Copy(req.Header, t.header)
	req.Host = cmp.Or(t.header.Get("Host"), req.Host)
	req.Close = httpguts.HeaderValuesContainsToken(t.header["Connection"], "close")
	return req, nil
}
