// Package post makes the sinks' HTTP requests, and says whom an answer blames.
// It follows no redirect, bounds what it reads, and keeps the URL, the headers and the
// receiver's words out of every error.
package post

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/lastcall-k8s/lastcall/internal/setting"
)

const (
	// An answer's status settles the outcome, so its body gets little room and time.
	maxBodyBytes = 256 << 10
	maxBodyTime  = time.Second
)

// ParseURL reads the setting called name as an absolute HTTP URL. Its errors do
// not quote the value.
func ParseURL(name, value string) (*url.URL, error) {
	value = setting.Unquote(value)
	u, err := url.Parse(value)
	switch {
	case value == "":
		return nil, fmt.Errorf("%s is empty", name)
	case err != nil || strings.ContainsFunc(value, unicode.IsSpace):
		return nil, fmt.Errorf("%s is not a valid URL", name)
	case u.Scheme != "http" && u.Scheme != "https":
		return nil, fmt.Errorf("%s must start with https:// or http://", name)
	case u.Hostname() == "":
		return nil, fmt.Errorf("%s has no host", name)
	}
	if _, err := strconv.ParseUint(cmp.Or(u.Port(), "0"), 10, 16); err != nil {
		return nil, fmt.Errorf("%s has a port above 65535", name)
	}
	return u, nil
}

// Endpoint is a URL to post to.
type Endpoint struct {
	name   string
	url    string
	header http.Header
	client http.Client
	// timedOut is set from a request that got no answer in time until the next one.
	timedOut atomic.Bool
}

// New returns an endpoint whose errors start with name. The client may be nil,
// and is not modified.
func New(name string, u *url.URL, contentType string, header http.Header, client *http.Client) *Endpoint {
	e := &Endpoint{
		name:   name,
		url:    u.String(),
		header: http.Header{},
		client: *cmp.Or(client, &http.Client{}),
	}
	if header != nil {
		e.header = header.Clone()
	}
	e.header.Set("Content-Type", contentType)
	// A redirect would hand the secrets to another host, or turn the POST into a
	// GET that succeeds with nothing delivered.
	e.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return e
}

// Post sends body. An error means that there was no answer, and is marked for the queue.
func (e *Endpoint) Post(ctx context.Context, body []byte) (Answer, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url, bytes.NewReader(body))
	if err != nil {
		return Answer{}, e.unanswered(err)
	}
	req.Header = e.header.Clone()
	req.Host = cmp.Or(e.header.Get("Host"), req.Host)
	if e.timedOut.Swap(false) {
		e.retireConnection(req)
	}
	resp, err := e.client.Do(req)
	if err != nil {
		if ctx.Err() != nil || os.IsTimeout(err) {
			e.timedOut.Store(true)
		}
		return Answer{}, e.unanswered(err)
	}
	defer resp.Body.Close()
	defer time.AfterFunc(maxBodyTime, cancel).Stop()
	read, err := io.ReadAll(io.LimitReader(resp.Body, maxBodyBytes))
	return Answer{Status: resp.StatusCode, Header: resp.Header, Body: read, Broken: err != nil}, nil
}

// retireConnection gets rid of a connection that may have gone silent. HTTP/2
// keeps a connection when a request on it times out, so every retry would use it.
// An idle connection is closed now. One that is in use, or that a wrapped
// transport hides, takes no request after req. Neither step disturbs a request
// that other code has in flight on the same client.
func (e *Endpoint) retireConnection(req *http.Request) {
	e.client.CloseIdleConnections()
	req.Close = true
}
