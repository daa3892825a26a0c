package flush

import "reflect"

const chunkBytes = 8 << 10

// fifo is a first-in, first-out list of chunks. It never copies to grow, so a
// push takes the same short time however long the backlog is.
type fifo[E any] struct {
	head, tail *chunk[E]
	spare      *chunk[E] // a stack of empty chunks
	n          int
}

type chunk[E any] struct {
	elements []E
	taken    int
	next     *chunk[E]
}

func (f *fifo[E]) push(e E) {
	if f.tail == nil || len(f.tail.elements) == cap(f.tail.elements) {
		f.addChunk()
	}
	f.tail.elements = append(f.tail.elements, e)
	f.n++
}

func (f *fifo[E]) addChunk() {
	c := f.spare
	if c == nil {
		c = &chunk[E]{elements: make([]E, 0, max(chunkBytes/reflect.TypeFor[E]().Size(), 1))}
	}
	f.spare, c.next = c.next, nil
	if f.tail == nil {
		f.head = c
	} else {
		f.tail.next = c
	}
	f.tail = c
}

// take moves the first n elements to the end of dst.
func (f *fifo[E]) take(dst []E, n int) []E {
	f.n -= n
	for n > 0 {
		c := f.head
		run := c.elements[c.taken:min(c.taken+n, len(c.elements))]
		dst = append(dst, run...)
		clear(run)
		n -= len(run)
		if c.taken += len(run); c.taken == len(c.elements) {
			if f.head = c.next; f.head == nil {
				f.tail = nil
			}
			*c = chunk[E]{elements: c.elements[:0], next: f.spare}
			f.spare = c
		}
	}
	return dst
}

func (f *fifo[E]) front() *E {
	if f.head == nil {
		return nil
	}
	return &f.head.elements[f.head.taken]
}

// trim frees all the empty chunks but one.
func (f *fifo[E]) trim() {
	if f.spare != nil {
		f.spare.next = nil
	}
}
