package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
)

// outageEvery is how many restarts pass between two in which the receiver is
// down. Without an outage, no message would ever go through the store.
const outageEvery = 10

// restartPhase restarts the operator again and again. Nothing may fail or be lost.
func (s *soak) restartPhase(ctx context.Context) error {
	if err := s.warmUp(ctx); err != nil {
		return err
	}
	l, err := s.startLoad(ctx, "restarts", s.journal)
	if err != nil {
		return err
	}
	done, replaced, err := s.restartAll(ctx, l)
	l.stop()

	t := s.table.section("Rolling restarts")
	t.atLeast("Restarts", done, s.restarts)
	t.atLeast("Calls", l.total().calls, s.calls)
	for _, p := range protocols {
		t.none(fmt.Sprint("Calls failed, ", p), l.counts[p].failed, l.counts[p].calls)
	}
	unclean := 0
	for _, name := range replaced {
		if pod := s.cluster.pods.get(name); !pod.stoppedCleanly() {
			unclean++
			l.journal.Error("Pod did not stop cleanly", "pod", name, "state", pod.String())
		}
	}
	t.none("Pods that did not exit with 0 and a clean report", unclean, len(replaced))
	err = errors.Join(err, s.judgeMessages(ctx, t, l, confirmed, background, event), s.judgeLeaders(t, l))
	t.none("Pods that sent an alert with no failure", s.receiver.alerts(), len(replaced))
	return err
}

// warmUp waits until kube-proxy has the Service's rules, and the API server the webhook.
func (s *soak) warmUp(ctx context.Context) error {
	l, err := s.startLoad(ctx, "warm-up", slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	defer l.stop()
	return errors.Join(l.awaitCalls(ctx, s.rate), l.awaitCalm(ctx))
}

// restartAll gives each restart its share of the calls. As with kubectl, a restart
// is over once the new Pods are ready, so the next may begin while old ones drain.
func (s *soak) restartAll(ctx context.Context, l *load) (done int, replaced []string, err error) {
	defer s.receiver.set(up)
	for done < s.restarts {
		l.journal.Info("Restart begins", "number", done+1)
		if done%outageEvery == 0 {
			s.receiver.set(down)
		} else {
			s.receiver.set(up)
		}
		old, err := s.cluster.restart(ctx)
		if err != nil {
			return done, replaced, err
		}
		done, replaced = done+1, append(replaced, old...)
		if err := l.awaitCalls(ctx, s.calls*done/s.restarts); err != nil {
			return done, replaced, err
		}
		s.progress(l, "rolling restart", done, s.restarts)
	}
	return done, replaced, s.cluster.awaitGone(ctx, replaced)
}
