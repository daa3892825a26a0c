package ledger

import (
	"iter"
	"math/rand/v2"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/fault"
)

const (
	firstPause   = 100 * time.Millisecond
	longestPause = 20 * time.Second
	// repairPause follows a failure that a person must mend.
	repairPause = 30 * time.Second

	firstShutdownPause   = 50 * time.Millisecond
	longestShutdownPause = 400 * time.Millisecond

	// A round tries two messages from the front of the line, and one from its back.
	// But a few bad ones may stand together, so a stall tries its first minReach
	// without a pause, and up to maxReach while messages are known to fail on their own.
	fromFront = 2
	minReach  = 10
	maxReach  = 256
	// slowSearch is how long it may take to find a good message at the back, before
	// the next search starts there. That gives up the order of those messages.
	slowSearch = time.Second

	// While messages are refused, a new one waits at most this long for the next round.
	longestWaitIfRefused = 4 * time.Second
)

// stall is the time from a failure in the line until a message arrives. It goes
// in rounds, with a pause after each. A round tries the oldest message, and then
// a few others. So an outage costs few calls, and the line keeps its order.
type stall[P any] struct {
	err        error // It is the last failure.
	began      time.Time
	firstRound int64 // Rounds are numbered through all stalls.
	tried      int   // So many different messages have failed.
	backFirst  bool
	newestSeen int64 // It is the sequence number of the last message before the last pause.
	pauses     int
	cuts       int

	round                 int64
	failed                []*Message[P] // These have failed in this round.
	fromBack              int           // So many were taken from the back of the line.
	triedRetry            bool
	pausedAt, pausedUntil time.Time
}

func (s *stall[P]) hasTried(m *Message[P]) bool {
	return m.trouble != nil && m.trouble.round >= s.firstRound
}

func (s *stall[P]) add(m *Message[P], began time.Time) {
	if s.tried == 0 {
		s.began = began
	}
	if !s.hasTried(m) {
		s.tried++
	}
	m.trouble.round = s.round
	s.failed = append(s.failed, m)
}

func (s *stall[P]) nextRound() {
	s.round++
	s.failed, s.fromBack, s.triedRetry, s.pausedAt = nil, 0, false, time.Time{}
}

// leastTried returns the first waiting message that has not failed in this stall,
// or else the one that failed longest ago. It passes over those of this round.
func (s *stall[P]) leastTried(messages iter.Seq[*Message[P]]) (least *Message[P]) {
	for m := range messages {
		switch {
		case m.state != waiting:
		case !s.hasTried(m):
			return m
		case m.trouble.round < s.round && (least == nil || m.trouble.round < least.trouble.round):
			least = m
		}
	}
	return least
}

// chooseInStall returns the next message of the round, or else when its pause ends.
func (l *Ledger[P]) chooseInStall(now time.Time) (*Message[P], time.Time) {
	s := &l.delivery.stall
	first := s.failed[0]
	if s.pausedAt.IsZero() {
		if m := l.nextOfRound(now); m != nil {
			return m, now
		}
		s.pausedAt, s.pausedUntil = now, now.Add(l.pause(s.pauses))
		if first.trouble.needsRepair && !l.shutdown.Begun() {
			s.pausedUntil = now.Add(repairPause + rand.N(repairPause/5))
		}
		s.pauses++
		s.newestSeen = l.counts.Accepted
	}
	// A new message need not sit out a long pause that a few bad ones have caused.
	if l.counts.Accepted > s.newestSeen && !first.trouble.needsRepair && l.mayPass(first, s.pausedAt) {
		longest := patience
		if first.trouble.doubt == fault.Refusal {
			longest = longestWaitIfRefused
		}
		if early := s.pausedAt.Add(doubled(firstPause, s.tried-1, longest)); early.Before(s.pausedUntil) {
			return nil, early
		}
	}
	return nil, s.pausedUntil
}

// nextOfRound looks for a message that the destination takes.
func (l *Ledger[P]) nextOfRound(now time.Time) *Message[P] {
	d, s := &l.delivery, &l.delivery.stall
	if l.mayPass(s.failed[0], now) {
		if m := l.searchLine(); m != nil {
			return m
		}
	}
	if s.triedRetry {
		return nil
	}
	s.triedRetry = true
	return d.retries.takeDue(now)
}

// searchLine goes from both ends, because good messages may lie behind a long run
// of bad ones.
func (l *Ledger[P]) searchLine() *Message[P] {
	d, s := &l.delivery, &l.delivery.stall
	inReach := s.tried < min(minReach+2*len(d.retries.heap), maxReach)
	if s.fromBack == 0 && (len(s.failed) < fromFront || inReach && !s.backFirst) {
		return s.leastTried(d.line.oldestFirst())
	}
	m := s.leastTried(d.line.newestFirst())
	if m == nil {
		return nil
	}
	// A refusal says little of the next message, so a round tries several that are new.
	worthTrying := s.failed[0].trouble.doubt == fault.Refusal && m.seq > s.newestSeen && s.fromBack < minReach
	if s.fromBack > 0 && !inReach && !worthTrying {
		return nil
	}
	s.fromBack++
	return m
}

// mayPass reports whether later messages may go before one that has failed.
func (l *Ledger[P]) mayPass(m *Message[P], now time.Time) bool {
	switch t := m.trouble; {
	case l.cfg.Workers > 1: // No order is promised.
		return true
	case t.doubt == fault.Certain:
		return false
	default:
		// A short outage should not change the order. But if messages are known to
		// fail on their own, each further one must not hold up the line again.
		return t.doubt == fault.Refusal || t.keepsFailing(now) || len(l.delivery.retries.heap) > 0
	}
}

// endStall is called when a message has arrived. Those that failed just before it
// leave the line. Those of earlier rounds keep their places, since the destination
// may have been down then.
func (l *Ledger[P]) endStall(now time.Time) {
	d := &l.delivery
	for _, m := range d.stall.failed {
		if m.state == waiting && d.line.has(m) && l.mayPass(m, now) {
			d.line.remove(m)
			l.retryLater(m, now)
		}
	}
	s := &d.stall
	backFirst := s.fromBack > 0 && (s.backFirst || now.Sub(s.began) > slowSearch)
	*s = stall[P]{firstRound: s.round + 1, round: s.round + 1, backFirst: backFirst}
}

// pause returns the pause that follows so many others.
func (l *Ledger[P]) pause(earlier int) time.Duration {
	if l.shutdown.Begun() {
		return jittered(doubled(firstShutdownPause, earlier, longestShutdownPause))
	}
	return jittered(doubled(firstPause, earlier, longestPause))
}

// jittered returns d and up to half more, so that replicas do not retry in step.
func jittered(d time.Duration) time.Duration { return d + rand.N(d/2) }

func doubled(d time.Duration, times int, limit time.Duration) time.Duration {
	return min(d<<min(times, 20), limit)
}
