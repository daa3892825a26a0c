package main

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"
)

// lostNotifications stops a program whose handler answers 202, and then posts from
// a goroutine. The signal comes while all the posts wait for a slow receiver.
func lostNotifications(l *lab) error {
	const (
		accepted     = 200
		receiverTime = time.Second
	)
	receiver := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(receiverTime) }))
	defer receiver.Close()

	runs, err := l.measure(everyone, 5, spec{Receiver: receiver.URL}, func(p *process) error {
		t := l.transport()
		for range accepted {
			if _, err := post(l.ctx, t, p.Port); err != nil {
				return err
			}
		}
		t.CloseIdleConnections()
		return p.stop()
	})
	if err != nil {
		return err
	}
	l.add("Posts from goroutines lost in a stop, of 200", "%.1f",
		runs.each(mean, func(p *process) float64 { return accepted - p.count(delivered) }), atMost(0))
	l.add("Time from the last of them to the exit, ms", "%.0f",
		results{lastcall: runs[lastcall]}.each(median, func(p *process) float64 { return 1000 * (p.last(exited) - p.last(delivered)) }), atMost(100))
	return nil
}

// acceptAndNotify uses a bare goroutine. Only a careful peer's handler is changed,
// so that main can wait for it.
func (a *app) acceptAndNotify(w http.ResponseWriter) {
	if a.Subject.Careful {
		a.notifications.Go(a.notify)
	} else {
		go a.notify()
	}
	w.WriteHeader(http.StatusAccepted)
}

// notify marks a post only when the receiver has answered it, so an error shows as a loss.
func (a *app) notify() {
	req, err := http.NewRequestWithContext(context.Background(), http.MethodPost, a.Receiver, strings.NewReader("order placed"))
	if err != nil {
		return
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusOK {
		delivered.now()
	}
}
