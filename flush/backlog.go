package flush

import (
	"cmp"
	"iter"
	"slices"
)

const (
	pageSize = 256
	// maxSpares lets a busy queue reuse the pages of two batches.
	maxSpares = 2 * maxBatch / pageSize
)

// backlog holds the pending entries in the order of their sequence numbers. An
// entry stays at one address until it is removed, so that a worker and the saver
// can both refer to it. No step copies entries, however many there are.
type backlog[T any] struct {
	last   int64      // the sequence number of the newest entry
	pages  []*page[T] // the newest page, and the older ones that still have entries
	spares []*page[T]
}

// page has the places of pageSize consecutive sequence numbers.
type page[T any] struct {
	number  int64
	used    int64
	entries [pageSize]entry[T]
}

// place returns the number of the page that a sequence number is on, and its index there.
func place(seq int64) (number, index int64) { return (seq - 1) / pageSize, (seq - 1) % pageSize }

// add returns a new entry, for the caller to fill in.
func (b *backlog[T]) add() *entry[T] {
	b.last++
	number, index := place(b.last)
	if index == 0 {
		b.addPage(number)
	}
	p := b.pages[len(b.pages)-1]
	p.used++
	e := &p.entries[index]
	e.seq = b.last
	return e
}

func (b *backlog[T]) addPage(number int64) {
	if len(b.spares) == 0 {
		b.spares = append(b.spares, new(page[T]))
	}
	p := b.spares[len(b.spares)-1]
	p.number = number
	b.pages, b.spares = append(b.pages, p), slices.Delete(b.spares, len(b.spares)-1, len(b.spares))
}

// shrink frees the memory that only a busy queue needs.
func (b *backlog[T]) shrink() { b.spares = nil }

// remove takes out the entries. Senders wait meanwhile, so it takes neighbours
// on a page in one step.
func (b *backlog[T]) remove(entries []*entry[T]) {
	for len(entries) > 0 {
		first, n := entries[0].seq, int64(1)
		number, index := place(first)
		for limit := min(int64(len(entries)), pageSize-index); n < limit && entries[n].seq == first+n; {
			n++
		}
		b.clearPlaces(number, index, n)
		entries = entries[n:]
	}
}

// clearPlaces clears n entries from index on, and drops their page if that has
// no further use.
func (b *backlog[T]) clearPlaces(number, index, n int64) {
	i := b.search(number)
	p := b.pages[i]
	clear(p.entries[index : index+n])
	if p.used -= n; p.used > 0 || b.last < (number+1)*pageSize {
		return
	}
	// Entries mostly leave near the front, so that is the short side to move.
	copy(b.pages[1:], b.pages[:i])
	b.pages[0], b.pages = nil, b.pages[1:]
	if len(b.spares) < maxSpares {
		b.spares = append(b.spares, p)
	}
}

// search returns the index of the first page with this number or a higher one.
func (b *backlog[T]) search(number int64) int {
	if len(b.pages) > 0 && b.pages[0].number >= number {
		return 0
	}
	i, _ := slices.BinarySearchFunc(b.pages, number, func(p *page[T], number int64) int { return cmp.Compare(p.number, number) })
	return i
}

// after yields the entries whose sequence numbers are above seq. The loop must
// not add or remove any.
func (b *backlog[T]) after(seq int64) iter.Seq[*entry[T]] {
	return func(yield func(*entry[T]) bool) {
		number, _ := place(seq + 1)
		for _, p := range b.pages[b.search(number):] {
			before := p.number * pageSize
			end := min(b.last-before, pageSize)
			noGaps := p.used == end // which saves reading each entry while senders wait
			for i := max(seq-before, 0); i < end; i++ {
				if e := &p.entries[i]; (noGaps || e.seq != 0) && !yield(e) {
					return
				}
			}
		}
	}
}

// appendAfter appends the first n entries that after yields. n must be positive.
func (b *backlog[T]) appendAfter(entries []*entry[T], seq int64, n int) []*entry[T] {
	entries = slices.Grow(entries, n)
	for e := range b.after(seq) {
		entries = append(entries, e)
		if n--; n == 0 {
			break
		}
	}
	return entries
}

// first returns the oldest entry above *cursor that matches, or nil. It moves
// the cursor past those that do not, so that no search looks at them again.
func (b *backlog[T]) first(cursor *int64, matches func(*entry[T]) bool) *entry[T] {
	for e := range b.after(*cursor) {
		if matches(e) {
			*cursor = e.seq - 1
			return e
		}
	}
	*cursor = b.last
	return nil
}
