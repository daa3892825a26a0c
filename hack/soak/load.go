package main

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/sleep"
	"github.com/lastcall-k8s/lastcall/internal/testutil/traffic"
)

// The calls that are costly for the cluster have fixed rates, in calls a second.
// HTTP/1.1, HTTP/2 and gRPC share the rest of the -rate flag equally.
const (
	admissionRate = 40
	messageRate   = 10 // of each kind that goes through the queue
	eventRate     = 4
	fixedRate     = admissionRate + 2*messageRate + eventRate
	leastRate     = 100

	callTimeout = 10 * time.Second
)

type protocol string

const (
	viaAdmission protocol = "admission"
	viaHTTP1     protocol = "HTTP/1.1"
	viaHTTP2     protocol = "HTTP/2"
	viaGRPC      protocol = "gRPC"
)

var protocols = []protocol{viaAdmission, viaHTTP1, viaHTTP2, viaGRPC}

// count is an account of calls that have ended.
type count struct{ calls, failed int }

// load is the traffic of one phase, and its account.
type load struct {
	began    time.Time
	journal  *slog.Logger
	backends backends
	stops    []func()

	mu          sync.Mutex
	counts      map[protocol]count
	lastFailure time.Time
	lastError   error
	accepted    []message
	// longestHoldUp is the longest time that a message took while others were refused.
	longestHoldUp time.Duration
}

// startLoad sends calls through the Service until the load is stopped.
func (s *soak) startLoad(ctx context.Context, phase string, journal *slog.Logger) (*load, error) {
	l := &load{
		began: time.Now(), journal: journal.With("phase", phase),
		backends: backends{pods: map[string]string{}}, counts: map[protocol]count{},
	}
	http1 := newHTTPClient(s.cluster.tls, false)
	var http2 [multiplexedClients]httpClient
	var rpc [multiplexedClients]grpcClient
	for i := range multiplexedClients {
		var err error
		if rpc[i], err = newGRPCClient(); err != nil {
			return nil, err
		}
		http2[i] = newHTTPClient(s.cluster.tls, true)
	}

	share := (s.rate - fixedRate) / 3
	l.start(ctx, viaAdmission, admissionRate, func(ctx context.Context, _ int) (route, error) {
		return route{}, s.cluster.admissions.Admit(ctx)
	})
	l.start(ctx, viaHTTP1, share, func(ctx context.Context, _ int) (route, error) {
		return http1.post(ctx, serviceIP, "/work", "order")
	})
	l.start(ctx, viaHTTP2, share, func(ctx context.Context, n int) (route, error) {
		return http2[n%multiplexedClients].post(ctx, serviceIP, "/work", "order")
	})
	l.start(ctx, viaGRPC, share, func(ctx context.Context, n int) (route, error) {
		return rpc[n%multiplexedClients].call(ctx)
	})
	for k, rate := range map[kind]int{confirmed: messageRate, background: messageRate, event: eventRate} {
		l.start(ctx, viaHTTP1, rate, func(ctx context.Context, n int) (route, error) {
			name := fmt.Sprintf("%s-%s-%d", phase, k, n)
			r, err := http1.post(ctx, serviceIP, "/"+string(k), name)
			if err == nil {
				l.accept(message{name: name, kind: k, pod: r.pod, answered: time.Now(), stored: k == confirmed && s.receiver.arrival(name).count == 0})
			}
			return r, err
		})
	}
	l.stops = append(l.stops, func() {
		http1.transport.CloseIdleConnections()
		for i := range multiplexedClients {
			http2[i].transport.CloseIdleConnections()
			rpc[i].conn.Close()
		}
	})
	return l, nil
}

// start adds a steady stream of calls.
func (l *load) start(ctx context.Context, p protocol, perSecond int, call func(ctx context.Context, n int) (route, error)) {
	stop := traffic.Steady(perSecond, func(n int) error {
		callCtx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		began := time.Now()
		r, err := call(callCtx, n)
		if ctx.Err() == nil { // a call that the test itself has cut off is not counted
			l.record(p, began, r, err)
		}
		return nil
	})
	l.stops = append(l.stops, func() { stop() })
}

func (l *load) record(p protocol, began time.Time, r route, err error) {
	pod := l.backends.podOf(r)
	l.mu.Lock()
	defer l.mu.Unlock()
	c := l.counts[p]
	c.calls++
	if err != nil {
		c.failed++
		l.lastFailure, l.lastError = time.Now(), err
		l.journal.Error("Call failed", "protocol", p, "began", began, "connection", r.connection, "pod", pod, "error", err)
	}
	l.counts[p] = c
}

func (l *load) accept(m message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.accepted = append(l.accepted, m)
}

func (l *load) acceptedSince(t time.Time) []message {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.accepted), func(m message) bool { return m.answered.Before(t) })
}

func (l *load) noteHoldUp(d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.longestHoldUp = max(l.longestHoldUp, d)
}

// stop lets the calls in flight finish. After it, the load's fields no longer change.
func (l *load) stop() {
	for _, stop := range l.stops {
		stop()
	}
}

func (l *load) total() (total count) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range l.counts {
		total.calls += c.calls
		total.failed += c.failed
	}
	return total
}

// awaitCalm waits until a whole second has passed in which no call failed.
func (l *load) awaitCalm(ctx context.Context) error {
	since := time.Now()
	return await(ctx, "a second with no failed call", func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		if min(time.Since(since), time.Since(l.lastFailure)) < time.Second {
			return fmt.Errorf("the last failure: %w", l.lastError)
		}
		return nil
	})
}

// awaitCalls waits until so many calls have ended.
func (l *load) awaitCalls(ctx context.Context, calls int) error {
	for l.total().calls < calls {
		if sleep.For(ctx, 50*time.Millisecond) != nil {
			return context.Cause(ctx)
		}
	}
	return nil
}
