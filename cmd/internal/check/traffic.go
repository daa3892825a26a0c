//go:build linux || darwin

package check

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/sleep"
)

const (
	// With a request later than maxDelay, or more than maxOpen waiting at one URL, the
	// program did not get the traffic that was asked for.
	maxDelay = 500 * time.Millisecond
	maxOpen  = 10_000

	// newcomerPeriod is how often a request comes from a new client. Without these, a
	// program could stop listening unseen.
	newcomerPeriod = 50 * time.Millisecond
	// poolRound is about how long it takes to use each idle connection once.
	poolRound = 25 * time.Millisecond
	// jitter is how much longer than planned a pause between two requests may well be.
	jitter = 100 * time.Millisecond
)

var (
	errRate = errors.New("it could not keep the rate")
	// errOverdue ends the traffic so that the requests that are left count as failed.
	errOverdue = errors.New("the program is gone")
)

// traffic plays the program's clients.
type traffic struct {
	opts   options
	ids    *ids
	tally  *tally
	giveUp func(cause error) // It ends the check with no verdict.

	removal     atomic.Pointer[time.Time] // When the endpoint is removed; nil until the deletion.
	lastRequest atomic.Pointer[time.Time]
	signalled   atomic.Bool
}

// run returns when the endpoint is removed and no client is left, or when ctx ends.
func (t *traffic) run(ctx context.Context) {
	var all sync.WaitGroup
	for _, to := range t.opts.targets {
		all.Go(func() { t.sendTo(ctx, to) })
	}
	all.Wait()
}

func (t *traffic) removedBy(when time.Time) bool {
	removal := t.removal.Load()
	return removal != nil && !when.Before(*removal)
}

// flowing reports whether the last request may be still to come.
func (t *traffic) flowing() bool { return !t.removedBy(time.Now()) || t.lingering() }

// lingering reports whether clients go on sending, though the endpoint has been removed.
func (t *traffic) lingering() bool {
	last := t.lastRequest.Load()
	return last != nil && t.removedBy(*last) && time.Since(*last) < 2*t.opts.interval()+jitter
}

func (t *traffic) sendTo(ctx context.Context, to target) {
	interval := t.opts.interval()
	connections := &pool{limit: max(2, int(poolRound/interval))}
	newcomerEvery := max(2, int(newcomerPeriod/interval))
	var requests sync.WaitGroup
	defer requests.Wait()
	defer connections.close()

	for i, due := 1, time.Now(); sleep.For(ctx, time.Until(due)) == nil && ctx.Err() == nil; i, due = i+1, due.Add(interval) {
		now := time.Now()
		removed := t.removedBy(now)
		switch busy, idle := connections.size(); {
		case removed && (t.opts.clients == proxy || busy+idle == 0):
			return
		case removed && (idle == 0 || i%newcomerEvery == 0):
			continue // This client goes to another Pod.
		case busy >= maxOpen:
			t.giveUp(fmt.Errorf("%w: %d requests to %s wait for an answer. Lower --rate", errRate, busy, to.name))
			return
		}
		// The last request before the removal always tests the listener.
		newcomer := !removed && (i%newcomerEvery == 0 || t.removedBy(due.Add(interval)))
		connections.begin()
		requests.Go(func() {
			defer connections.end()
			if delay := time.Since(due); delay > maxDelay {
				t.giveUp(fmt.Errorf("%w: a request was %v late. Lower --rate, or use a machine that is less busy", errRate, delay.Round(time.Millisecond)))
			}
			t.send(ctx, to, connections, newcomer)
		})
	}
}

// send makes one request. A newcomer has a connection of its own.
func (t *traffic) send(ctx context.Context, to target, connections *pool, newcomer bool) {
	var c conn
	if !newcomer {
		// A direct client breaks a request if the server closes its connection just then.
		// That is a matter of chance, so this client never notices in time.
		c = connections.take(t.opts.clients == direct && t.signalled.Load(), !t.removedBy(time.Now()))
	}
	began := time.Now()
	if c == nil && t.removedBy(began) {
		return
	}
	t.lastRequest.Store(&began)
	id := t.ids.issue(to.hasID())
	c, status, err := to.call(ctx, c, id)
	t.ids.answered(id, to.hasID() && err == nil && status/100 == 2)
	switch {
	case c == nil:
		connections.lose()
	case newcomer:
		c.Close()
	default:
		connections.put(c)
	}
	// A request that a check cuts when it gives up says nothing about the program.
	if ctx.Err() == nil || errors.Is(context.Cause(ctx), errOverdue) {
		t.record(to, status, err)
	}
}

// call sends one request on c, or on a new connection if c is nil. It returns the
// connection if that can be used again, and otherwise closes it.
func (t target) call(ctx context.Context, c conn, id string) (kept conn, status int, err error) {
	if c == nil {
		if c, err = t.dial(ctx); err != nil {
			return nil, 0, err
		}
	}
	req, err := t.request(ctx, id)
	if err == nil {
		status, err = c.exchange(req)
	}
	if err != nil || c.dismissed() {
		c.Close()
		return nil, status, err
	}
	return c, status, nil
}

func (t *traffic) record(to target, status int, err error) {
	var failure findingID
	var detail string
	switch opErr, _ := errors.AsType[*net.OpError](err); {
	case errors.Is(err, errTurnedAway):
		return
	case errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE), errors.Is(err, syscall.EADDRNOTAVAIL):
		t.giveUp(fmt.Errorf("%w: %w. Lower --rate", errRate, err))
		return
	case opErr != nil && opErr.Op == "dial":
		failure, detail = refused, describe(err)
	case err != nil:
		failure, detail = broken, describe(err)
	case status >= http.StatusInternalServerError, status >= http.StatusBadRequest && !t.signalled.Load():
		failure, detail = badStatus, describeStatus(status)
	}
	t.tally.add(to.name, failure, detail)
	if failure != "" && !t.signalled.Load() {
		t.giveUp(fmt.Errorf("a request to %s failed before the stop: %s", to.name, detail))
	}
}

func describeStatus(status int) string {
	return strings.TrimSpace(fmt.Sprint("status ", status, " ", http.StatusText(status)))
}

// describe leaves out the addresses, of which one differs for each connection.
func describe(err error) string {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return "the connection was closed with no whole answer"
	}
	return err.Error()
}
