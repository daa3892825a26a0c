package flush

import "slices"

// fifo is a first-in, first-out list in chunks of one batch. Neither a push nor
// a take copies more than a chunk, however long the backlog is. Every slice
// that it holds or is given is zero beyond its length.
type fifo[E any] struct {
	n     int
	tail  []E
	full  [][]E // the chunks before tail, oldest first; none is empty
	spare []E
}

// push adds a zero element, for the caller to fill in place.
func (f *fifo[E]) push() *E {
	if len(f.tail) == maxBatch {
		f.full = append(f.full, f.tail)
		if f.tail, f.spare = f.spare, nil; f.tail == nil {
			f.tail = make([]E, 0, maxBatch)
		}
	}
	f.tail = slices.Grow(f.tail, 1)[:len(f.tail)+1]
	f.n++
	return &f.tail[len(f.tail)-1]
}

// take moves up to n elements to the end of dst. An empty dst is traded for the
// first chunk if that fits, so that senders do not wait for a copy.
func (f *fifo[E]) take(dst []E, n int) []E {
	for n = min(n, f.n); n > 0; {
		head := f.head()
		run := (*head)[:min(n, len(*head))]
		n, f.n = n-len(run), f.n-len(run)
		if len(dst) == 0 && len(run) == len(*head) {
			dst, *head = run, dst
		} else {
			dst, *head = append(dst, run...), (*head)[len(run):]
			clear(run)
		}
		if len(f.full) > 0 && len(*head) == 0 {
			f.spare, f.full[0], f.full = *head, nil, f.full[1:]
		}
	}
	return dst
}

func (f *fifo[E]) head() *[]E {
	if len(f.full) > 0 {
		return &f.full[0]
	}
	return &f.tail
}

func (f *fifo[E]) front() *E {
	if f.n == 0 {
		return nil
	}
	return &(*f.head())[0]
}

// trim frees the memory of an empty list.
func (f *fifo[E]) trim() {
	if f.n == 0 {
		*f = fifo[E]{}
	}
}
