//go:build unix

package replica

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/httpsink"
)

// Outage is how a sink fails once it has taken its share.
type Outage int

const (
	// Announced asks for a wait of an hour, so the queue parks at the signal.
	Announced Outage = iota
	// Silent names no time, so the queue tries until it must park.
	Silent
	// Refusing answers 400 to everything.
	Refusing
)

// PoisonMark stands in a message before the status that it always gets.
const PoisonMark = " always gets "

type sink struct {
	*Replica
	takes int
}

// Deliver takes up to five messages a call.
func (s *sink) Deliver(ctx context.Context, batch []flush.Item[string]) (int, error) {
	s.report(Event{Kind: "offer", Items: batch})
	if s.takes == 0 {
		return 0, s.outage(ctx, batch)
	}
	n := min(len(batch), 5)
	if s.takes > 0 {
		n = min(n, s.takes)
	}
	switch i := slices.IndexFunc(batch[:n], func(item flush.Item[string]) bool { return strings.Contains(item.Value, PoisonMark) }); {
	case s.TakesPoison:
	case i == 0:
		_, text, _ := strings.Cut(batch[0].Value, PoisonMark)
		status, err := strconv.Atoi(text)
		check(err)
		s.report(Event{Kind: "poison"})
		return 0, answer(ctx, batch, status)
	case i > 0:
		n = i
	}
	s.takes -= n
	s.report(Event{Kind: "deliver", Items: batch[:n]})
	if ctx.Err() != nil {
		s.report(Event{Kind: "cut off"})
	}
	return n, nil
}

func (s *sink) outage(ctx context.Context, batch []flush.Item[string]) error {
	s.report(Event{Kind: "outage"})
	switch s.Outage {
	case Silent:
		return errors.New("outage")
	case Refusing:
		return answer(ctx, batch, http.StatusBadRequest)
	}
	return flush.RetryAfter(errors.New("outage"), time.Hour)
}

// answer returns the error that the real HTTP sink gives for a status.
func answer(ctx context.Context, batch []flush.Item[string], status int) error {
	sink, err := httpsink.New[string](httpsink.Options{URL: "https://in.invalid", HTTPClient: &http.Client{Transport: answering(status)}})
	check(err)
	_, err = sink.Deliver(ctx, batch)
	return err
}

// answering is a transport that always gives one status.
type answering int

func (status answering) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: int(status), Header: http.Header{"Retry-After": {"0"}}, Body: http.NoBody}, nil
}
