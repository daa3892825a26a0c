package main

import (
	"context"
	"net/http/httptest"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/testutil/botapi"
)

// chatQueue is the name of the operator's queue for Telegram.
const chatQueue = "telegram"

// playSIGKILL gives the operator no time to stop. Its successor must deliver what
// it had saved in the background.
func (a act) playSIGKILL(ctx context.Context, s *stage) (counts, error) {
	line := newTimeline()
	chat := &botapi.Server{}
	chat.SetMode(botapi.BadGateway)
	chatServer := httptest.NewServer(chat)
	defer chatServer.Close()
	line.say("chat", "is down: it answers 502")

	first, err := startOperator(ctx, s, chatServer.URL, line, "--store-namespace", namespace)
	if err != nil {
		return counts{}, err
	}
	defer first.kill()
	if err := a.fillQueue(ctx, s, first, chat); err != nil {
		return counts{}, err
	}
	queued := time.Now()
	if err := first.await(ctx, "save its messages", func() bool { return a.saved(ctx, s) == kills }); err != nil {
		return counts{}, err
	}
	line.say("operator", "has saved all %d in Secrets, %.1f s later", kills, time.Since(queued).Seconds())

	line.signal()
	line.say("kernel", "sends SIGKILL, as when memory runs out")
	first.kill()
	next, err := startOperator(ctx, s, chatServer.URL, line, "--store-namespace", namespace)
	if err != nil {
		return counts{}, err
	}
	defer next.kill()
	chat.SetMode(botapi.Up)
	line.say("kubelet", "starts a new operator, and the chat is back")
	line.say("operator", "waits until the old one counts as dead, which takes about half a minute")

	c := first.log.counts()
	c.exitCode, c.exitAfter = first.cmd.ProcessState.ExitCode(), first.exitAfter
	if err := next.await(ctx, "deliver the saved messages", func() bool {
		a.countChat(&c, chat)
		return c.delivered == kills
	}); err != nil {
		return counts{}, err
	}
	c.recoveredAfter = time.Since(line.signalAt)
	line.say("chat", "has all %d", kills)
	if err := next.await(ctx, "empty the store", func() bool {
		keys, err := s.store.List(ctx, chatQueue)
		return err == nil && len(keys) == 0
	}); err != nil {
		return counts{}, err
	}
	line.say("operator", "has deleted the Secrets")
	if err := next.terminate(); err != nil {
		return counts{}, err
	}
	<-next.exited
	a.countChat(&c, chat) // again, since a repeat may have followed
	return c, ctx.Err()
}

// saved counts the kills whose reports are in the store. It leaves out a blob that
// it cannot read, since the operator merges blobs and the caller asks again.
func (a act) saved(ctx context.Context, s *stage) int {
	keys, _ := s.store.List(ctx, chatQueue)
	var all []byte
	for _, key := range keys {
		blob, _ := s.store.Get(ctx, chatQueue, key)
		all = append(all, blob...)
	}
	saved, _ := a.reports(string(all))
	return saved
}
