package flush

import (
	"crypto/rand"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// entry is a pending message. It becomes an [Item] only when it leaves for the
// sink or the store, which keeps formatting and the wall clock out of Send.
type entry[T any] struct {
	value T
	seq   int64         // counts accepted messages from 1; zero once the message is settled
	at    time.Duration // when it was accepted, counted from the ledger's epoch; or fromStore
	size  int           // zero without MaxBytes

	// A message has a record once it is in the store or on its way there.
	record *record
}

// fromStore stands in for the time of a message that was picked up from the store.
const fromStore time.Duration = -1

// pickedUp reports whether the message came from the store. Its record then has
// its ID and time.
func (e *entry[T]) pickedUp() bool { return e.at == fromStore }

// record is the stored form of a message. It is all that the ledger and the
// types that work on the store have in common.
type record struct {
	encoded []byte
	id      string    // only if the message was picked up
	time    time.Time // the same

	saving  saveState    // guarded by the ledger's lock
	outcome atomic.Int32 // a fate
}

func (r *record) fate() fate    { return fate(r.outcome.Load()) }
func (r *record) settle(f fate) { r.outcome.Store(int32(f)) }

// saveState is how far a pending message has come on its way to the store.
type saveState int

const (
	unsaved saveState = iota
	beingSaved
	saved
	unsavable
)

// fate says whether the store must still keep a record.
type fate int32

const (
	stillPending fate = iota
	done              // delivered or rejected, so the store must forget it
	leftBehind        // this queue will not deliver it, so the store must keep it
)

// stamp gives the messages of one queue their IDs and times.
type stamp[T any] struct {
	idPrefix string
	epoch    time.Time // the ledger's epoch by the wall clock
}

// time returns when Send accepted a message, in this process or an earlier one.
func (s *stamp[T]) time(e *entry[T]) time.Time {
	if e.pickedUp() {
		return e.record.time
	}
	return s.epoch.Add(e.at)
}

// item converts an entry that came from Send.
func (s *stamp[T]) item(e *entry[T]) Item[T] {
	return Item[T]{ID: s.idPrefix + strconv.FormatInt(e.seq, 16), Time: s.time(e), Value: e.value}
}

// appendItems converts entries as item does, but with one allocation for all
// their IDs. It is most of a worker's work.
func (s *stamp[T]) appendItems(items []Item[T], entries []*entry[T]) []Item[T] {
	if len(entries) == 0 {
		return items
	}
	previous := entries[len(entries)-1].seq // the longest ID, for the size of all
	id := strconv.AppendInt(append(make([]byte, 0, 64), s.idPrefix...), previous, 16)
	var ids strings.Builder
	ids.Grow(len(entries) * len(id))
	items = slices.Grow(items, len(entries))[:len(items)+len(entries)]
	fresh := items[len(items)-len(entries):]
	for i, e := range entries {
		item := &fresh[i]
		item.Time, item.Value = s.time(e), e.value
		if e.pickedUp() {
			item.ID = e.record.id
			continue
		}
		if e.seq>>4 == previous>>4 { // mostly, only the last digit changes
			id[len(id)-1] = "0123456789abcdef"[e.seq&15]
		} else {
			id, previous = strconv.AppendInt(id[:len(s.idPrefix)], e.seq, 16), e.seq
		}
		start := ids.Len()
		ids.Write(id)
		item.ID = ids.String()[start:]
	}
	return items
}

const nameLength = 16

// randomName returns 80 random bits as lower-case letters and digits.
func randomName() string { return strings.ToLower(rand.Text()[:nameLength]) }
