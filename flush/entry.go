package flush

import (
	"crypto/rand"
	"slices"
	"strconv"
	"strings"
	"time"
)

// entry is a pending message. It becomes an [Item] only when a worker takes it,
// which keeps formatting and the wall clock out of Send.
type entry[T any] struct {
	value   T
	seq     int64
	at      time.Duration // since the queue's epoch
	size    int           // zero without MaxBytes
	claimed *claimedMessage[T]
}

func (e *entry[T]) time(wall time.Time) time.Time {
	if e.claimed != nil {
		return e.claimed.item.Time
	}
	return wall.Add(e.at)
}

// appendItems converts entries, with one allocation for all their IDs.
func (q *Queue[T]) appendItems(items []Item[T], entries []entry[T], wall time.Time) []Item[T] {
	if len(entries) == 0 {
		return items
	}
	var digits [20]byte
	var ids strings.Builder
	ids.Grow(len(entries) * (len(q.idPrefix) + len(strconv.AppendInt(digits[:0], entries[len(entries)-1].seq, 16))))
	items = slices.Grow(items, len(entries))[:len(items)+len(entries)]
	fresh := items[len(items)-len(entries):]
	for i := range entries {
		e, item := &entries[i], &fresh[i]
		if e.claimed != nil {
			*item = e.claimed.item
			continue
		}
		start := ids.Len()
		ids.WriteString(q.idPrefix)
		ids.Write(strconv.AppendInt(digits[:0], e.seq, 16))
		item.ID, item.Time, item.Value = ids.String()[start:], wall.Add(e.at), e.value
	}
	return items
}

// randomName returns 80 random bits as lower-case letters and digits.
func randomName() string { return strings.ToLower(rand.Text()[:16]) }
