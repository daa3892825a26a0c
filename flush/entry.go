package flush

import (
	"crypto/rand"
	"math/bits"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// entry is a pending message. It becomes an [Item] only when it leaves for the
// sink or the store, which keeps formatting and the wall clock out of Send.
type entry[T any] struct {
	value T
	seq   int64         // counts accepted messages from 1; zero once the message is settled
	at    time.Duration // when it was accepted, counted from the ledger's epoch
	size  int           // zero without MaxBytes

	// A message has a record once it is in the store or on its way there.
	record *record
	// pickedUp says that it came from the store, so its record has its ID and time.
	pickedUp bool
}

// record is the stored form of a message. It is all that the ledger and the
// types that work on the store have in common.
type record struct {
	encoded []byte
	id      string    // only if the message was picked up
	time    time.Time // the same

	saving saveState // guarded by the ledger's lock
	fate   atomic.Int32
}

// saveState is how far a pending message has come on its way to the store.
type saveState int

const (
	unsaved saveState = iota
	beingSaved
	saved
	unsavable
)

// The fates of a record.
const (
	stillPending int32 = iota
	done               // delivered or rejected, so the store must forget it
	leftBehind         // this queue will not deliver it, so the store must keep it
)

// stamp gives the messages of one queue their IDs and times.
type stamp[T any] struct {
	idPrefix string
	epoch    time.Time // the ledger's epoch by the wall clock
}

func (s stamp[T]) time(e *entry[T]) time.Time {
	if e.pickedUp {
		return e.record.time
	}
	return s.epoch.Add(e.at)
}

// item converts an entry that came from Send.
func (s stamp[T]) item(e *entry[T]) Item[T] {
	return Item[T]{ID: s.idPrefix + string(appendHex(nil, e.seq)), Time: s.time(e), Value: e.value}
}

// appendItems converts entries, with one allocation for all their IDs.
func (s stamp[T]) appendItems(items []Item[T], entries []*entry[T]) []Item[T] {
	if len(entries) == 0 {
		return items
	}
	var ids strings.Builder
	id := appendHex(append(make([]byte, 0, 64), s.idPrefix...), entries[len(entries)-1].seq)
	ids.Grow(len(entries) * len(id))
	items = slices.Grow(items, len(entries))[:len(items)+len(entries)]
	fresh := items[len(items)-len(entries):]
	for i, e := range entries {
		item := &fresh[i]
		item.Time, item.Value = s.time(e), e.value
		if e.pickedUp {
			item.ID = e.record.id
			continue
		}
		start := ids.Len()
		ids.Write(appendHex(id[:len(s.idPrefix)], e.seq))
		item.ID = ids.String()[start:]
	}
	return items
}

// appendHex formats a positive number. strconv would take a third of a worker's time.
func appendHex(dst []byte, n int64) []byte {
	for shift := (bits.Len64(uint64(n)) - 1) &^ 3; shift >= 0; shift -= 4 {
		dst = append(dst, "0123456789abcdef"[n>>shift&15])
	}
	return dst
}

const nameLength = 16

// randomName returns 80 random bits as lower-case letters and digits.
func randomName() string { return strings.ToLower(rand.Text()[:nameLength]) }
