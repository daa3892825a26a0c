package grpcdrain

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/go-logr/logr"

	"github.com/lastcall-k8s/lastcall/internal/guard"
	"github.com/lastcall-k8s/lastcall/internal/kernel"
	"github.com/lastcall-k8s/lastcall/internal/stall"
)

// closeStalled applies the rule of package stall until the drain has ended.
func (s *Server) closeStalled(ctx context.Context, latest time.Time) {
	log := guard.LogOf(ctx)
	// Every client's GOAWAY waits for the last handshake. So a handshake's progress
	// buys it no time, and half of the time is kept for what follows.
	watch := stall.NewWatch(latest.Add(-time.Until(latest) / 2))
	for !watch.Stalled(stall.ForRequest, 0) {
		if !s.pauseUntil(watch.NextLook(stall.ForRequest)) {
			return
		}
	}
	clients, doing := map[string]*client{}, readActivities()
	for label, nc := range s.conns.open() {
		if doing[label] == handshaking {
			giveUp(log, nc)
		} else {
			clients[label] = newClient(nc, latest)
		}
	}
	for len(clients) > 0 {
		if !s.pauseUntil(closeStalledClients(log, clients, latest)) {
			return
		}
	}
}

// closeStalledClients takes the clients that need no more watching out of the map,
// and returns when to look at the rest.
func closeStalledClients(log logr.Logger, clients map[string]*client, latest time.Time) (next time.Time) {
	doing := sync.OnceValue(readActivities)
	for label, c := range clients {
		switch {
		case !c.stalled():
		case doing().hasNoHandler(label):
			giveUp(log, c.conn)
			delete(clients, label)
			continue
		case time.Now().Before(latest):
			c.watch = stall.NewWatch(latest)
		default: // It is awaited until the cut.
			delete(clients, label)
			continue
		}
		if at := c.watch.NextLook(c.wait); next.IsZero() || at.Before(next) {
			next = at
		}
	}
	return next
}

// client is a connection that has finished its handshake.
type client struct {
	conn  net.Conn
	wait  stall.Wait
	watch stall.Watch
}

func newClient(nc net.Conn, latest time.Time) *client {
	c := &client{nc, stall.ForPing, stall.NewWatch(latest)}
	if _, known := kernel.Moved(kernel.SocketOf(nc)); !known {
		c.wait = c.wait.UntilLatest()
	}
	return c
}

func (c *client) stalled() bool {
	moved, _ := kernel.Moved(kernel.SocketOf(c.conn))
	return c.watch.Stalled(c.wait, moved)
}

func giveUp(log logr.Logger, nc net.Conn) {
	log.Info(stall.LogMessage)
	go nc.Close() // Closing TLS writes, which can block.
}

// pauseUntil reports whether the drain is still going on at that time.
func (s *Server) pauseUntil(at time.Time) bool {
	select {
	case <-time.After(time.Until(at)):
		return true
	case <-s.drained:
	case <-s.closed:
	}
	return false
}
