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

	// A round tries two messages from the front of the line. But a few bad ones may
	// stand together, so a stall tries its first minReach without a pause, and up to
	// maxReach while messages are known to fail on their own.
	perRound = 2
	minReach = 10
	maxReach = 256
)

// stall is the time from a failure in the line until a message arrives. It goes
// in rounds, with a pause after each. A round tries the oldest message, and then
// a few others. So an outage costs few calls, and the line keeps its order.
type stall[P any] struct {
	err        error // It is the last failure.
	firstRound int64 // Rounds are numbered through all stalls.
	tried      int   // So many different messages have failed.
	pauses     int
	cuts       int

	round                   int64
	failed                  []*Message[P] // These have failed in this round.
	triedRetry, triedNewest bool
	pausedAt, pausedUntil   time.Time
}

func (s *stall[P]) hasTried(m *Message[P]) bool {
	return m.trouble != nil && m.trouble.round >= s.firstRound
}

func (s *stall[P]) add(m *Message[P]) {
	if !s.hasTried(m) {
		s.tried++
	}
	m.trouble.round = s.round
	s.failed = append(s.failed, m)
}

func (s *stall[P]) nextRound() {
	s.round++
	s.failed, s.triedRetry, s.triedNewest, s.pausedAt = nil, false, false, time.Time{}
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
	s, line := &l.delivery.stall, &l.delivery.line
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
	}
	// A new message need not sit out a long pause that a few bad ones have caused.
	if line.back != nil && !s.hasTried(line.back) && !first.trouble.needsRepair && l.mayPass(first, s.pausedAt) {
		if early := s.pausedAt.Add(doubled(firstPause, s.tried-1, patience)); early.Before(s.pausedUntil) {
			return nil, early
		}
	}
	return nil, s.pausedUntil
}

// nextOfRound looks for a message that the destination takes. It may lie behind a
// long run of bad ones, so the search goes from both ends of the line.
func (l *Ledger[P]) nextOfRound(now time.Time) *Message[P] {
	d, s := &l.delivery, &l.delivery.stall
	if l.mayPass(s.failed[0], now) && !s.triedNewest {
		from := d.line.oldestFirst()
		if len(s.failed) >= perRound && s.tried >= min(minReach+2*len(d.retries.heap), maxReach) {
			from, s.triedNewest = d.line.newestFirst(), true
		}
		if m := s.leastTried(from); m != nil {
			return m
		}
	}
	if s.triedRetry {
		return nil
	}
	s.triedRetry = true
	return d.retries.takeDue(now)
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
	d.stall = stall[P]{firstRound: d.stall.round + 1, round: d.stall.round + 1}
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
