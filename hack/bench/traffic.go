package main

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// transport speaks HTTP/1.1 over TLS.
func (l *lab) transport() *http.Transport {
	return &http.Transport{TLSClientConfig: &tls.Config{RootCAs: l.roots}}
}

// post reports whether the server asked for the connection to be closed.
func post(ctx context.Context, t *http.Transport, port int) (closed bool, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+address(port)+"/work", strings.NewReader("order"))
	if err != nil {
		return false, err
	}
	resp, err := t.RoundTrip(req)
	if err != nil {
		return false, err
	}
	defer resp.Body.Close()
	if _, err = io.Copy(io.Discard, resp.Body); err == nil && resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusAccepted {
		err = errors.New(resp.Status)
	}
	return resp.Close, err
}

// stopUnderTraffic starts a request every 25 ms, and signals as the twentieth
// enters its handler. If the traffic is steady it goes on until the exit.
func (l *lab) stopUnderTraffic(p *process, steady bool) error {
	const before = 20
	t := l.transport()
	defer t.CloseIdleConnections()
	var clients sync.WaitGroup
	defer clients.Wait()
	ctx, cancel := context.WithCancel(l.ctx)
	defer cancel()
	clients.Go(func() {
		tick := time.Tick(25 * time.Millisecond)
		for sent := 0; ctx.Err() == nil && (steady || sent < before); sent++ {
			clients.Go(func() { _, _ = post(ctx, t, p.Port) }) // refused, once the listener has closed
			<-tick
		}
	})
	if err := p.await(requestBegan, before); err != nil {
		return err
	}
	return p.stop()
}

// stopUnderKeptConnections has each client post over one connection until it is
// told to close it, or finds it closed. It would then turn to another replica, so
// only a request that was sent and not answered is broken.
func (l *lab) stopUnderKeptConnections(p *process, connections int) error {
	errGone := errors.New("the connection is gone")
	var clients, warm sync.WaitGroup
	errs := make([]error, connections)
	for i := range connections {
		t := l.transport()
		var dialled atomic.Bool
		t.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if dialled.Swap(true) {
				return nil, errGone
			}
			return new(net.Dialer).DialContext(ctx, network, addr)
		}
		warm.Add(1)
		clients.Go(func() {
			defer t.CloseIdleConnections()
			closed, err := post(l.ctx, t, p.Port)
			errs[i] = err
			warm.Done()
			for !closed && err == nil {
				closed, err = post(l.ctx, t, p.Port)
			}
			if err != nil && !errors.Is(err, errGone) {
				p.mark(requestBroke, time.Now())
			}
		})
	}
	warm.Wait()
	err := p.stop()
	clients.Wait()
	return errors.Join(append(errs, err)...)
}
