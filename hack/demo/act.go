package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/lastcall-k8s/lastcall/internal/testutil/botapi"
	"github.com/lastcall-k8s/lastcall/internal/testutil/traffic"
)

const (
	gracePeriod = 10 * time.Second
	drainDelay  = 3 * time.Second
	// serviceLag is how long traffic still comes after the signal.
	serviceLag = time.Second
	// slowRequestEnds lies after the drain delay, so that the listener has closed.
	slowRequestEnds = drainDelay + 500*time.Millisecond
	chatLatency     = time.Second

	admissionsPerSecond = 50
	kills               = 40
)

// An act is one life of the operator.
type act struct {
	title    string
	workload string // names the killed Pods
	chatDown bool
}

var acts = []act{
	{title: "Act 1: SIGTERM with requests in flight and messages queued", workload: "checkout"},
	{title: "Act 2: the same, with the chat service down", workload: "billing", chatDown: true},
}

func (a act) play(ctx context.Context, s *stage) (counts, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	line := newTimeline()
	chat := &botapi.Server{}
	chatServer := httptest.NewServer(a.chatHandler(ctx, chat, line))
	defer chatServer.Close()
	defer cancel() // first, or Close would wait for a stalled call

	op, err := startOperator(ctx, s, chatServer.URL, line)
	if err != nil {
		return counts{}, err
	}
	defer op.kill()
	if err := op.await(ctx, "become ready", func() bool { return op.ready(ctx) && s.traffic.Admit(ctx) == nil }); err != nil {
		return counts{}, err
	}
	line.say("operator", "is ready, and its webhook answers")

	for n := range kills {
		if err := s.traffic.Kill(ctx, a.pod(n)); err != nil {
			return counts{}, err
		}
	}
	line.say("cluster", "kills %d pods at the end of their grace periods", kills)
	if err := op.await(ctx, "see every kill", func() bool { return op.log.counts().sent >= kills }); err != nil {
		return counts{}, err
	}
	line.say("operator", "has queued %d messages for the chat, which has taken %d", op.log.counts().sent, len(chat.Lines()))
	stopAdmissions := traffic.Steady(admissionsPerSecond, func(int) error { return s.traffic.Admit(ctx) })
	defer stopAdmissions()
	line.say("cluster", "sends %d admissions a second", admissionsPerSecond)
	time.Sleep(time.Second)
	finishSlowRequest, err := beginSlowRequest(ctx, s.webhook)
	if err != nil {
		return counts{}, err
	}
	line.say("client", "sends half of a slow request")

	if err := op.terminate(); err != nil {
		return counts{}, err
	}
	if wait.PollUntilContextTimeout(ctx, 5*time.Millisecond, serviceLag, true,
		func(context.Context) (bool, error) { return !op.ready(ctx), nil }) == nil {
		line.say("kubelet", "sees /readyz fail")
	}
	line.sleepUntil(ctx, serviceLag)
	admissions := stopAdmissions()
	line.say("cluster", "stops sending admissions, as when a Service drops the pod")
	line.sleepUntil(ctx, slowRequestEnds)
	slowErr := finishSlowRequest()
	if slowErr == nil {
		line.say("client", "sends the other half, and gets its answer")
	}
	<-op.exited

	c := op.log.counts()
	c.exitCode, c.exitAfter = op.cmd.ProcessState.ExitCode(), op.exitAfter
	c.requests, c.failures = admissions.Calls+1, admissions.Failures
	if slowErr != nil {
		c.failures = append(c.failures, fmt.Errorf("the slow request: %w", slowErr))
	}
	c.delivered, c.repeated = a.arrivals(chat)
	c.chatMessages = len(chat.Messages())
	if lines := chat.Lines(); len(lines) > 0 {
		c.sample = lines[0]
	}
	return c, ctx.Err()
}

func (a act) pod(n int) string { return fmt.Sprintf("%s-%02d", a.workload, n) }

// arrivals counts the kills that the chat has heard of, and the repeats.
func (a act) arrivals(chat *botapi.Server) (delivered, repeated int) {
	text := strings.Join(chat.Lines(), "\n")
	for n := range kills {
		if times := strings.Count(text, "of pod "+a.pod(n)+" "); times > 0 {
			delivered, repeated = delivered+1, repeated+times-1
		}
	}
	return delivered, repeated
}

// chatHandler holds every call until the signal, so that the whole backlog is
// still queued then, however fast the machine.
func (a act) chatHandler(ctx context.Context, chat *botapi.Server, line *timeline) http.Handler {
	if a.chatDown {
		chat.SetMode(botapi.BadGateway)
		line.say("chat", "is down: it answers 502")
		return chat
	}
	chat.SetDelay(chatLatency)
	line.say("chat", "is slow: it stalls until the signal, then takes %v a call", chatLatency)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-line.signalled:
		case <-ctx.Done():
			return
		}
		before := len(chat.Lines())
		chat.ServeHTTP(w, r)
		if after := len(chat.Lines()); after > before {
			line.say("chat", "takes %d in one call, and has %d of %d", after-before, after, kills)
		}
	})
}
