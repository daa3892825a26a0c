// Package httpsink delivers a queue's messages to an HTTP endpoint, each as one
// CloudEvent in structured mode.
//
// An event's id is the message's ID, which stays the same across retries and
// pods, so a receiver can drop duplicates by source and id. Its data is the
// message as JSON. Where order does not matter, [flush.QueueOptions.Workers]
// sends several at once.
package httpsink

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode"

	"golang.org/x/net/http/httpguts"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/internal/post"
	"github.com/lastcall-k8s/lastcall/internal/setting"
)

// The source holds no host name, because a parked message has to keep its
// identity when another pod delivers it.
const (
	defaultSource = "/lastcall"
	defaultType   = "io.github.lastcall-k8s.message"
)

// Options are the settings of a [Sink]. Whitespace around a value is ignored, and
// so are quotes around the URL and around an Authorization header.
type Options struct {
	// URL receives the events. No error contains more of it than the host.
	URL string
	// Header is sent with every request, except that Content-Type is the sink's
	// own. No error contains its values.
	Header http.Header
	// Source is the events' source, a URI reference that should be the same on
	// every replica. It defaults to "/lastcall".
	Source string
	// Type is the events' type. It defaults to "io.github.lastcall-k8s.message".
	Type string
	// HTTPClient is optional. Its redirect policy is not used.
	HTTPClient *http.Client
}

// Sink is a [flush.Sink] for one URL.
type Sink[T any] struct {
	endpoint          *post.Endpoint
	source, eventType string
}

// New checks opts and returns a sink. It makes no call.
func New[T any](opts Options) (*Sink[T], error) {
	s := &Sink[T]{
		source:    cmp.Or(strings.TrimSpace(opts.Source), defaultSource),
		eventType: cmp.Or(strings.TrimSpace(opts.Type), defaultType),
	}
	u, urlErr := post.ParseURL("URL", opts.URL)
	header, headerErr := cleanHeader(opts.Header)
	errs := []error{urlErr, headerErr}
	if _, err := url.Parse(s.source); err != nil || strings.ContainsFunc(s.source, unicode.IsSpace) {
		errs = append(errs, fmt.Errorf("the Source %q is not a URI reference", s.source))
	}
	if strings.ContainsFunc(s.eventType, unicode.IsControl) {
		errs = append(errs, fmt.Errorf("the Type %q has a control character", s.eventType))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, fmt.Errorf("httpsink: %w", err)
	}
	s.endpoint = post.New("httpsink", u, "application/cloudevents+json", header, opts.HTTPClient)
	return s, nil
}

func cleanHeader(given http.Header) (http.Header, error) {
	header := http.Header{}
	for name, values := range given {
		if name = strings.TrimSpace(name); !httpguts.ValidHeaderFieldName(name) {
			// The name may be a whole "Authorization: ..." line, so it is not quoted.
			return nil, errors.New("a name in Header is empty or has a character that is not allowed")
		}
		for _, value := range values {
			if value = strings.TrimSpace(value); !httpguts.ValidHeaderFieldValue(value) {
				return nil, fmt.Errorf("the value of Header %s has a control character", name)
			}
			if strings.EqualFold(name, "Authorization") { // other headers may need their quotes
				value = setting.Unquote(value)
			}
			header.Add(name, value)
		}
	}
	return header, nil
}

type event[T any] struct {
	SpecVersion string    `json:"specversion"`
	ID          string    `json:"id"`
	Source      string    `json:"source"`
	Type        string    `json:"type"`
	Time        time.Time `json:"time,omitzero"`
	ContentType string    `json:"datacontenttype"`
	Data        T         `json:"data"`
}

// Deliver posts batch[0]. It is safe for concurrent use.
func (s *Sink[T]) Deliver(ctx context.Context, batch []flush.Item[T]) (int, error) {
	if len(batch) == 0 {
		return 0, nil
	}
	item := batch[0]
	body, err := json.Marshal(&event[T]{
		SpecVersion: "1.0", ID: item.ID, Source: s.source, Type: s.eventType,
		Time: item.Time.UTC(), ContentType: "application/json", Data: item.Value,
	})
	if err != nil {
		return 0, flush.Permanent(fmt.Errorf("httpsink: %w", err))
	}
	answer, err := s.endpoint.Post(ctx, body)
	if err != nil {
		return 0, err
	}
	if answer.Successful() {
		return 1, nil
	}
	err = s.endpoint.Describe(answer.Status, "")
	if answer.NeedsRepair() {
		err = flush.BadDestination(err)
	}
	return 0, answer.Mark(err, answer.RetryAfter())
}
