package flush

import "reflect"

// idleBytes is the most that an empty ring keeps for its next use.
const idleBytes = 16 << 10

// ring is a first-in, first-out buffer that grows as needed.
type ring[E any] struct {
	buf     []E // its length is zero or a power of two
	head, n int
}

func (r *ring[E]) push(e E) {
	if r.n == len(r.buf) {
		n := r.n
		grown := r.take(make([]E, 0, max(2*n, 8)), n)
		r.buf, r.head, r.n = grown[:cap(grown)], 0, n
	}
	r.buf[(r.head+r.n)&(len(r.buf)-1)] = e
	r.n++
}

// take moves the first n elements to the end of dst.
func (r *ring[E]) take(dst []E, n int) []E {
	for n > 0 {
		run := r.buf[r.head:min(r.head+n, len(r.buf))]
		dst = append(dst, run...)
		clear(run)
		r.head = (r.head + len(run)) & (len(r.buf) - 1)
		r.n -= len(run)
		n -= len(run)
	}
	return dst
}

func (r *ring[E]) front() *E {
	if r.n == 0 {
		return nil
	}
	return &r.buf[r.head]
}

// trim frees the memory of a large ring that is empty.
func (r *ring[E]) trim() {
	if r.n == 0 && uintptr(len(r.buf))*reflect.TypeFor[E]().Size() > idleBytes {
		*r = ring[E]{}
	}
}
