// Package sinktest holds what the sinks' tests share.
package sinktest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strconv"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
)

// Mark is how a sink marks an error, such as [flush.Permanent].
type Mark func(error) error

// Unmarked is the Mark of an error that is retried with backoff.
func Unmarked(err error) error { return err }

// After is the Mark of an error that is retried after d.
func After(d time.Duration) Mark {
	return func(err error) error { return flush.RetryAfter(err, d) }
}

// WantMark fails the test unless err is an error with exactly that mark.
func WantMark(tb testing.TB, err error, mark Mark) {
	tb.Helper()
	if err == nil {
		tb.Fatal("got no error")
	}
	// Marks cannot be read from outside package flush, but they can be compared.
	markType := reflect.TypeOf(flush.Permanent(err))
	outer, cause := err, err
	for e := err; e != nil; e = errors.Unwrap(e) {
		if reflect.TypeOf(e) == markType {
			if reflect.TypeOf(outer) != markType {
				outer = e
			}
			cause = errors.Unwrap(e)
		}
	}
	if want := mark(cause); !reflect.DeepEqual(outer, want) {
		tb.Errorf("%v: got %#v, want %#v", err, outer, want)
	}
}

// Items returns a batch with distinct IDs.
func Items[T any](values ...T) []flush.Item[T] {
	batch := make([]flush.Item[T], len(values))
	for i, v := range values {
		batch[i] = flush.Item[T]{ID: strconv.Itoa(i), Value: v}
	}
	return batch
}

// Numbered returns n different short messages.
func Numbered(n int) []string {
	texts := make([]string, n)
	for i := range texts {
		texts[i] = fmt.Sprintf("pod shop/web-%03d was killed", i)
	}
	return texts
}

// Queue returns a queue that is closed when the test ends, and its log.
func Queue[T any](tb testing.TB, sink flush.Sink[T], opts flush.QueueOptions) (*flush.Queue[T], *logtest.Log) {
	tb.Helper()
	log := &logtest.Log{}
	opts.Logger = log.Logger()
	q, err := flush.NewQueue(tb.Name(), sink, opts)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = q.OnShutdown(context.Background()) })
	return q, log
}

// Send sends values to q.
func Send[T any](tb testing.TB, q *flush.Queue[T], values ...T) {
	tb.Helper()
	for _, v := range values {
		if err := q.Send(v); err != nil {
			tb.Fatal(err)
		}
	}
}

// Drain waits until q has nothing pending, for an hour at most.
func Drain[T any](tb testing.TB, q *flush.Queue[T]) {
	tb.Helper()
	ctx, cancel := context.WithTimeout(tb.Context(), time.Hour)
	defer cancel()
	if err := q.Flush(ctx); q.Stats().Pending != 0 {
		tb.Fatalf("Flush: %v, with %+v", err, q.Stats())
	}
}

// Transport is a function that is an http.RoundTripper.
type Transport func(*http.Request) (*http.Response, error)

// RoundTrip calls f.
func (f Transport) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// Client returns a client that calls handler without a network, as a fake clock
// requires.
func Client(handler http.HandlerFunc) *http.Client {
	return &http.Client{Transport: Transport(func(r *http.Request) (*http.Response, error) {
		defer r.Body.Close()
		w := httptest.NewRecorder()
		handler(w, r)
		return w.Result(), nil
	})}
}

// Answering returns a client that always gets the same answer.
func Answering(status int, retryAfter, body string) *http.Client {
	return Client(func(w http.ResponseWriter, _ *http.Request) {
		if retryAfter != "" {
			w.Header().Set("Retry-After", retryAfter)
		}
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	})
}
