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

// A trouble is what goes wrong in an act.
type trouble int

const (
	chatSlow trouble = iota
	chatDown
	killedWithChatDown
)

// An act is one end of the operator.
type act struct {
	title    string
	workload string // starts the names of the killed Pods
	trouble  trouble
}

var acts = []act{
	{"Act 1: SIGTERM with requests in flight and messages queued", "checkout", chatSlow},
	{"Act 2: the same, with the chat service down", "billing", chatDown},
	{"Act 3: SIGKILL with the chat service down, and a store in Secrets", "search", killedWithChatDown},
}

func (a act) play(ctx context.Context, s *stage) (counts, error) {
	if a.trouble == killedWithChatDown {
		return a.playSIGKILL(ctx, s)
	}
	return a.playSIGTERM(ctx, s)
}

func (a act) playSIGTERM(ctx context.Context, s *stage) (counts, error) {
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
	if err := a.fillQueue(ctx, s, op, chat); err != nil {
		return counts{}, err
	}
	stopAdmissions := traffic.Steady(admissionsPerSecond, func(int) error { return s.traffic.Admit(ctx) })
	defer stopAdmissions()
	line.say("cluster", "sends %d admissions a second", admissionsPerSecond)
	time.Sleep(time.Second)
	finishSlowRequest, err := beginSlowRequest(ctx, s.webhook)
	if err != nil {
		return counts{}, err
	}
	line.say("client", "sends half of a slow request")

	line.signal()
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
	a.countChat(&c, chat)
	return c, ctx.Err()
}

// fillQueue gives a new operator something to report.
func (a act) fillQueue(ctx context.Context, s *stage, op *operator, chat *botapi.Server) error {
	if err := op.await(ctx, "become ready", func() bool { return op.ready(ctx) && s.traffic.Admit(ctx) == nil }); err != nil {
		return err
	}
	op.line.say("operator", "is ready, and its webhook answers")
	for n := range kills {
		if err := s.traffic.Kill(ctx, a.pod(n)); err != nil {
			return err
		}
	}
	op.line.say("cluster", "kills %d pods at the end of their grace periods", kills)
	if err := op.await(ctx, "see every kill", func() bool { return op.log.counts().sent >= kills }); err != nil {
		return err
	}
	op.line.say("operator", "has queued %d messages for the chat, which has taken %d", op.log.counts().sent, len(chat.Lines()))
	return nil
}

// pod names a Pod. It has no owner, so it is a workload of its own, and gets a
// line of its own in the chat.
func (a act) pod(n int) string { return fmt.Sprintf("%s-%02d", a.workload, n) }

// countChat adds to c what the chat has received.
func (a act) countChat(c *counts, chat *botapi.Server) {
	lines := chat.Lines()
	c.delivered, c.repeated = a.reports(strings.Join(lines, "\n"))
	c.chatMessages = len(chat.Messages())
	if len(lines) > 0 {
		c.sample = lines[0]
	}
}

// reports counts the kills that text tells of, and the repeats.
func (a act) reports(text string) (told, repeated int) {
	for n := range kills {
		if times := strings.Count(text, "of pod "+a.pod(n)+" "); times > 0 {
			told, repeated = told+1, repeated+times-1
		}
	}
	return told, repeated
}

// chatHandler holds every call until the signal, so that the whole backlog is
// still queued then, however fast the machine.
func (a act) chatHandler(ctx context.Context, chat *botapi.Server, line *timeline) http.Handler {
	if a.trouble == chatDown {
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
