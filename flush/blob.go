package flush

import (
	"slices"
	"time"
)

const (
	// blobBytes is how far a blob is filled, unless one message is larger.
	blobBytes = 512 << 10

	// mergeAt is how many small blobs a queue holds before it merges some.
	mergeAt = 32

	// trimAfter is how old a blob must be before it is written again without its
	// delivered half. That bounds what a kill can repeat.
	trimAfter = 8 * time.Second

	// A blob of up to cheapBytes costs little to write. So it is trimmed sooner,
	// and for a single delivered message.
	cheapBytes     = 64 << 10
	trimCheapAfter = time.Second
)

// blob is messages under one key of the store. Its key and records never change.
// The shelf's lock guards the rest.
type blob struct {
	key     blobKey
	records []*record
	size    int
	made    time.Time

	state   blobState
	settled int // no record before this index is still pending
}

type blobState int

const (
	beingWritten blobState = iota
	writeFailed            // the store may have it all the same
	contested              // it is a copy of a blob that another queue may be claiming too
	stored
)

func newBlob(key blobKey, records []*record) *blob {
	return &blob{key: key, records: records, size: sizeOfRecords(records), made: time.Now()}
}

// finished reports whether none of the blob's messages is pending in this queue.
func (b *blob) finished() bool {
	for b.settled < len(b.records) && b.records[b.settled].fate() != stillPending {
		b.settled++
	}
	return b.settled == len(b.records)
}

// undone returns the records that the store must still hold.
func (b *blob) undone() []*record {
	return slices.DeleteFunc(slices.Clone(b.records), func(r *record) bool { return r.fate() == done })
}

// worthTrimming reports whether to write the blob again without its delivered messages.
func (b *blob) worthTrimming() bool {
	if b.size <= cheapBytes {
		return b.settled > 0 && time.Since(b.made) >= trimCheapAfter
	}
	return 2*b.settled >= len(b.records) && time.Since(b.made) >= trimAfter
}

func (b *blob) small() bool { return b.state == stored && b.size <= blobBytes/2 }

// mergeable returns runs of neighbours that are each worth writing as one blob.
// No blob is more than half of its run. So a message is only ever rewritten into
// a blob of twice the size, which can happen about a dozen times.
func mergeable(blobs []*blob) (runs [][]*blob) {
	for start := 0; start < len(blobs); {
		end, size, largest := start, 0, 0
		for i := start; i < len(blobs) && blobs[i].small() && size+blobs[i].size <= blobBytes; i++ {
			size, largest = size+blobs[i].size, max(largest, blobs[i].size)
			if i > start && 2*largest <= size {
				end = i + 1
			}
		}
		if end > start {
			runs = append(runs, slices.Clone(blobs[start:end]))
		}
		start = max(end, start+1)
	}
	return runs
}
