package blobs

import (
	"slices"
	"time"
)

const (
	// blobBytes is how far a blob is filled, unless one message is larger.
	blobBytes = 512 << 10

	// A blob is trimmed, that is written again without its delivered messages, to
	// bound what a kill repeats. One of up to cheapBytes costs little to write.
	cheapBytes     = 64 << 10
	trimCheapAfter = time.Second
	trimHalfAfter  = 8 * time.Second
	trimAnyAfter   = time.Minute
)

// Record is the stored form of one message.
type Record struct {
	data []byte

	// The lock of the [Keeper] guards these.
	blob *blob // It is nil until the record is saved.
	done bool  // The message is delivered or rejected, so the store must forget it.
}

// NewRecord returns a record for data, which must be JSON.
func NewRecord(data []byte) *Record { return &Record{data: data} }

// Data returns the JSON.
func (r *Record) Data() []byte { return r.data }

func sizeOf(records []*Record) (size int) {
	for _, r := range records {
		size += len(r.data)
	}
	return size
}

// firstBlobful returns how many of the first records go into one blob.
func firstBlobful(records []*Record) int {
	size := 0
	for i, r := range records {
		if size += len(r.data); size > blobBytes && i > 0 {
			return i
		}
	}
	return len(records)
}

// blob is records under one key. The lock of the [Keeper] guards its state and done.
type blob struct {
	key     key
	name    string // It is the key as the store has it.
	records []*Record
	size    int
	made    time.Time

	state blobState
	done  int // So many of the records are.
}

type blobState int

const (
	beingWritten blobState = iota
	writeFailed            // The store may have it all the same.
	contested              // It is a copy of a blob that another queue may be claiming too.
	stored
)

func newBlob(k key, records []*Record) *blob {
	return &blob{key: k, name: k.String(), records: records, size: sizeOf(records), made: time.Now()}
}

// adopt makes b the blob that its records are counted in.
func (b *blob) adopt() {
	b.done = 0
	for _, r := range b.records {
		if r.blob = b; r.done {
			b.done++
		}
	}
}

// undone returns the records that the store must still hold.
func (b *blob) undone() []*Record {
	return slices.DeleteFunc(slices.Clone(b.records), func(r *Record) bool { return r.done })
}

func (b *blob) worthTrimming() bool {
	switch age := time.Since(b.made); {
	case b.done == 0:
		return false
	case b.size <= cheapBytes:
		return age >= trimCheapAfter
	case 2*b.done >= len(b.records):
		return age >= trimHalfAfter
	default:
		return age >= trimAnyAfter
	}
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
