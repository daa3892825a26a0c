package httpdrain

import (
	"time"

	"github.com/lastcall-k8s/lastcall/internal/kernel"
	"github.com/lastcall-k8s/lastcall/internal/stall"
)

// The drain asks two things of a connection, and its state answers both.
//
// For how long does it hold Shutdown back? After Shutdown, net/http drops every
// HTTP/1 request that it reads. But HTTP/2's GOAWAY and the functions given to
// RegisterOnShutdown wait for that call, so it cannot be put off for long.
//
// What ends it, while it has no handler? If it has nothing in hand, a short
// silence does. In any other state, the rule of package stall does.

const (
	// newConnWait is how long a new connection may stay silent.
	newConnWait = 850 * time.Millisecond
	// reuseWait is how long, after a reply, a client that reuses its connection has
	// to send the next request. Any useful drain delay outlasts it.
	reuseWait = 80 * time.Millisecond
	// transitWait is the silence after which nothing more is taken to be on its way.
	transitWait = 2 * time.Millisecond
	// followUpWait is how long Shutdown waits for replies that a request may follow.
	followUpWait = 1500 * time.Millisecond
)

// drainTimes are the same for all connections of a server.
type drainTimes struct{ began, latest time.Time }

// ending is the drain's hold on one connection. The conn's lock guards it.
type ending struct {
	drainTimes
	timer   *time.Timer // It calls look.
	watch   stall.Watch
	holding bool // It is counted in connSet.holding.
}

// holdsShutdownUntil returns the zero time if no request can be lost to Shutdown.
func (c *conn) holdsShutdownUntil() time.Time {
	began, latest := c.ending.began, c.ending.latest
	until := began.Add(latest.Sub(began) / 2)
	switch c.state {
	case handshaking, fresh, arriving, followed, idle, reused, interrupted:
	case awaitingGreeting, greeted: // Some clients do not repeat a first request that a GOAWAY refuses.
	case answered:
		until = earlier(until, began.Add(followUpWait))
	case streaming: // It may be waiting for a function that only Shutdown starts.
		until = time.Time{}
	default:
		return time.Time{}
	}
	if c.server.opts.NoShutdownHooks { // Then only idle HTTP/2 connections wait for Shutdown.
		return latest
	}
	return until
}

// silenceEnds returns the zero time if the connection has something in hand.
func (c *conn) silenceEnds() time.Time {
	var age time.Duration
	switch c.state {
	case handshaking, fresh, awaitingGreeting, greeted:
		age = newConnWait
	case idle:
		age = c.idleAt + transitWait
	case reused:
		age = c.idleAt + reuseWait
	default:
		return time.Time{}
	}
	return earlier(c.acceptedAt.Add(age), c.ending.latest)
}

// waitsFor applies to a connection that has something in hand, and no handler.
func (c *conn) waitsFor() stall.Wait {
	switch c.state {
	case arriving, interrupted:
		return stall.ForRequest
	case betweenStreams: // A close without a GOAWAY could break a request.
		return stall.ForRequest.UntilLatest()
	case hijacked:
		if _, known := kernel.Moved(c.kernel); !known {
			return stall.ForOwner.UntilLatest()
		}
		return stall.ForOwner
	default:
		return stall.ForReader
	}
}

// startEnding lets the connection close as soon as it has no request.
func (c *conn) startEnding(times drainTimes) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ending = &ending{drainTimes: times, timer: time.AfterFunc(time.Until(times.latest), c.look)}
	c.restartEnding()
}

// restartEnding is for a connection whose state or handlers have changed. The lock is held.
func (c *conn) restartEnding() {
	c.ending.watch = stall.NewWatch(c.ending.latest)
	c.schedule()
}

// schedule holds Shutdown back or lets it go, and sets the next look. The lock is held.
func (c *conn) schedule() {
	e, next := c.ending, c.holdsShutdownUntil()
	holding := time.Now().Before(next)
	if holding != e.holding {
		e.holding = holding
		c.server.conns.hold(holding)
	}
	if !holding {
		next = time.Time{}
	}
	switch silenceEnds := c.silenceEnds(); {
	case c.hasHandler() || c.state == closed:
	case !silenceEnds.IsZero():
		next = earlier(next, silenceEnds)
	default:
		next = earlier(next, e.watch.NextLook(c.waitsFor()))
	}
	if next.IsZero() {
		e.timer.Stop()
	} else {
		e.timer.Reset(time.Until(next))
	}
}

// look runs when the timer fires, and ends the connection if it is time.
func (c *conn) look() {
	c.mu.Lock()
	finish := c.judge()
	c.mu.Unlock()
	if finish != nil {
		finish()
	}
}

// judge returns what must be done without the lock to end the connection, or nil.
// The lock is held.
func (c *conn) judge() (finish func()) {
	switch silenceEnds := c.silenceEnds(); {
	case c.hasHandler() || c.state == closed || time.Now().Before(silenceEnds):
	case !silenceEnds.IsZero():
		return c.endSilence()
	case c.state == interrupted && c.interrupt() != nil: // Each look repeats it, since net/http can set a deadline in between.
		return c.close
	case c.isOver():
		return c.drop
	default:
		moved, _ := kernel.Moved(c.kernel)
		if c.ending.watch.Stalled(c.waitsFor(), moved+c.reads) {
			return c.abandon
		}
	}
	c.schedule()
	return nil
}

// endSilence is judge for a connection on which no request has come.
func (c *conn) endSilence() (finish func()) {
	switch {
	case c.state != handshaking && !c.http2:
		if c.enter(interrupted); c.interrupt() != nil {
			return c.close
		}
	case kernel.Readable(c.kernel) && time.Now().Before(c.ending.latest): // It is the server that is late.
		c.ending.timer.Reset(reuseWait)
	case c.state == greeted:
		c.enter(c.restingState())
	default:
		return c.drop
	}
	return nil
}

// earlier takes the zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
