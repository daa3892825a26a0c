package flush

import (
	"cmp"
	"slices"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/fault"
)

// Some answers of a destination could be its own fault or the message's, and a
// built-in sink marks them so (see package fault). This file is the one place
// that finds out which.
//
// The worker sets such a message aside as a suspect, and goes on with the next:
//
//   - If the destination takes another message, the suspect gets a retrial. One
//     that keeps failing while others arrive is guilty, and is rejected.
//   - If it takes a suspect, the fault was its own. All suspects are cleared, and
//     go back to the front of the line.
//   - If it takes nothing, all are kept. After each pause the worker tries the
//     first suspect and then one other message. The first suspect is thus the
//     first to arrive after an outage, and the order nearly always holds.

// proof is the evidence that makes a suspect guilty.
type proof struct {
	failures int // in a row, before the message is set aside at all
	retrials int // each after another message has arrived
	tries    int // in a row for each retrial, in case the destination fails in turns
}

var proofs = map[fault.Doubt]proof{
	fault.Refusal: {failures: 1, retrials: 1, tries: 1},
	fault.Failure: {failures: 7, retrials: 5, tries: 3},
}

// loneWait is how long a refused message waits for others to show whose fault it is.
const loneWait = time.Second

type suspect[T any] struct {
	entry    *entry[T]
	item     Item[T]
	doubt    fault.Doubt
	since    int64 // a success counts against it if that call began after this one
	failures int   // in retrials
}

// inquiry is a worker's suspects, and what it has last learned about them.
type inquiry[T any] struct {
	suspects []*suspect[T] // the oldest, and then the others in the order of their last try
	last     finding
	round    pause // before the first suspect is tried again without new evidence
}

// finding is the result of an inquiry's last call.
type finding int

const (
	otherAnswered  finding = iota // an untried message was delivered, rejected or refused
	otherFailed                   // it failed as if in an outage
	firstFailed                   // the first suspect failed
	suspectFailed                 // another one failed, or one was found guilty
	retrialGoingOn                // a suspect failed, and its retrial has tries left
)

// noSuspect stands for the untried messages where the index of a suspect is expected.
const noSuspect = -1

// choice is what a worker offers next.
type choice struct {
	suspect int
	retrial bool
	after   pause
}

func (in *inquiry[T]) active() bool { return len(in.suspects) > 0 }

// choose takes turns between suspects and untried messages, so that neither
// holds up the other.
func (in *inquiry[T]) choose(lastGoodCall int64, haveUntried bool) choice {
	// No later suspect has waited longer for a retrial than the first two.
	due := slices.IndexFunc(in.suspects[:min(2, len(in.suspects))], func(s *suspect[T]) bool { return s.since < lastGoodCall })
	othersTurn := haveUntried && (in.last == firstFailed || in.last == suspectFailed)
	switch {
	case due >= 0 && !othersTurn:
		return choice{suspect: due, retrial: true}
	case haveUntried && in.last != otherFailed:
		return choice{suspect: noSuspect}
	case in.last == firstFailed && len(in.suspects) > 1:
		return choice{suspect: 1}
	default:
		return choice{suspect: 0, after: in.round}
	}
}

// setAside makes a suspect of a message that has failed.
func (in *inquiry[T]) setAside(s *suspect[T], pace *pacer) {
	in.suspects = append(in.suspects, s)
	switch first := len(in.suspects) == 1; {
	case first && s.doubt == fault.Refusal && !pace.hurried:
		in.last, in.round = firstFailed, pause{until: time.Now().Add(loneWait)}
	case first:
		in.last, in.round = firstFailed, pace.next()
	case s.doubt == fault.Failure:
		in.last = otherFailed
	default:
		in.last = otherAnswered
	}
}

// failedAgain notes that the chosen suspect has failed, and reports whether it is
// guilty. calls is how many calls to the sink have started.
func (in *inquiry[T]) failedAgain(c choice, doubt fault.Doubt, calls int64, pace *pacer) (guilty bool) {
	s, needed := in.suspects[c.suspect], proofs[doubt]
	if doubt != s.doubt {
		s.doubt, s.failures = doubt, 0
	}
	if c.retrial {
		s.failures++
		if s.failures >= needed.retrials*needed.tries {
			return true
		}
		if s.failures%needed.tries != 0 {
			in.last = retrialGoingOn
			return false
		}
	}
	s.since = calls
	switch {
	case c.suspect > 0:
		in.remove(c.suspect)
		in.suspects = append(in.suspects, s)
	case doubt == fault.Refusal:
		in.last, in.round = firstFailed, pauseForRepair()
	default:
		in.last, in.round = firstFailed, pace.next()
	}
	return false
}

// remove takes out the first or the second suspect.
func (in *inquiry[T]) remove(i int) {
	in.suspects[i] = in.suspects[0]
	in.suspects[0], in.suspects, in.last = nil, in.suspects[1:], suspectFailed
}

// clearAll ends the inquiry, and returns the suspects' messages, oldest first.
func (in *inquiry[T]) clearAll() (entries []*entry[T], items []Item[T]) {
	slices.SortFunc(in.suspects, func(a, b *suspect[T]) int { return cmp.Compare(a.entry.seq, b.entry.seq) })
	for _, s := range in.suspects {
		entries, items = append(entries, s.entry), append(items, s.item)
	}
	*in = inquiry[T]{}
	return entries, items
}
