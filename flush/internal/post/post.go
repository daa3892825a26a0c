// Package post makes the sinks' HTTP requests. It follows no redirect, bounds
// what it reads, and keeps the URL and the headers out of every error.
package post

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"
)

const (
	// An answer's status settles the outcome, so its body gets little room and time.
	maxBodyBytes = 256 << 10
	maxBodyTime  = time.Second

	maxWait = 24 * time.Hour
)

// ParseURL reads the setting called name as an absolute HTTP URL. Its errors do
// not quote the value.
func ParseURL(name, value string) (*url.URL, error) {
	value = strings.TrimSpace(value)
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
	name    string
	url     string
	header  http.Header
	client  http.Client
	secrets *strings.Replacer
}

// New returns an endpoint whose errors start with name. The client may be nil,
// and is not modified.
func New(name string, u *url.URL, contentType string, header http.Header, client *http.Client) *Endpoint {
	e := &Endpoint{
		name:    name,
		url:     u.String(),
		header:  http.Header{},
		client:  *cmp.Or(client, &http.Client{}),
		secrets: redactor(u, header),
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

// Answer is a response of any status.
type Answer struct {
	Status int
	Header http.Header
	Body   []byte
	// Broken tells that the connection failed or stalled before the body ended.
	Broken bool
}

// Post sends body. An error means that there was no answer.
func (e *Endpoint) Post(ctx context.Context, body []byte) (Answer, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url, bytes.NewReader(body))
	if err != nil {
		return Answer{}, e.redact(err)
	}
	req.Header = e.header.Clone()
	req.Host = cmp.Or(e.header.Get("Host"), req.Host)
	resp, err := e.client.Do(req)
	if err != nil {
		return Answer{}, e.redact(err)
	}
	defer resp.Body.Close()
	defer time.AfterFunc(maxBodyTime, cancel).Stop()
	read, err := io.ReadAll(io.LimitReader(resp.Body, maxBodyBytes))
	return Answer{Status: resp.StatusCode, Header: resp.Header, Body: read, Broken: err != nil}, nil
}

// Transient tells whether the same request may succeed later by itself.
func (a Answer) Transient() bool {
	return a.Status == http.StatusRequestTimeout || a.Status == http.StatusTooEarly ||
		a.Status == http.StatusTooManyRequests || a.Status >= http.StatusInternalServerError
}

// RetryAfter returns the wait that the Retry-After header asks for, in either of
// its forms, or 0.
func (a Answer) RetryAfter() time.Duration {
	value := strings.TrimSpace(a.Header.Get("Retry-After"))
	if n, err := strconv.ParseUint(value, 10, 64); err == nil || errors.Is(err, strconv.ErrRange) {
		return Seconds(float64(n))
	}
	if date, err := http.ParseTime(value); err == nil {
		return min(max(time.Until(date), 0), maxWait)
	}
	return 0
}

// Seconds converts a wait that a service asked for, which may be any number.
func Seconds(n float64) time.Duration {
	return time.Duration(min(max(n, 0), maxWait.Seconds()) * float64(time.Second))
}
