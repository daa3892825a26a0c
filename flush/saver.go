package flush

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// saver writes pending messages to the store, in rounds that the ledger times.
// A round takes every unsaved message, so all who wait share its writes.
type saver[T any] struct {
	ledger *ledger[T]
	store  *storeClient
	shelf  *shelf
	logs   *queueLogs

	order int64 // of the last key
}

func (s *saver[T]) run(life context.Context) {
	for ctx := s.ledger.startSave(life); ctx != nil; ctx = s.ledger.startSave(life) {
		err := s.round(ctx)
		s.ledger.endSave(err, ctx.Err() != nil)
		if err != nil && life.Err() == nil {
			s.logs.saveFailed(err)
		}
	}
}

func (s *saver[T]) round(ctx context.Context) error {
	// A blob whose put has failed may be in the store all the same, so it is put
	// again under the same key. No new blob is made until that has worked.
	retries := s.newWriter()
	for _, b := range s.shelf.takeFailed() {
		retries.write(ctx, b)
	}
	if err := retries.puts.Wait(); err != nil {
		return err
	}
	s.shelf.letKeeperCatchUp(ctx)

	entries, stamp := s.ledger.takeUnsaved()
	enc := encoder[T]{s.ledger, stamp, s.logs}
	w := s.newWriter()
	var err error
	for len(entries) > 0 && err == nil && !w.failed.Load() {
		var b *blob
		if b, entries, err = s.nextBlob(ctx, enc, entries); b != nil {
			w.write(ctx, b) // meanwhile the next one is encoded
		}
	}
	if len(entries) > 0 {
		s.ledger.putBack(entries...)
	}
	return cmp.Or(w.puts.Wait(), err)
}

// nextBlob puts some of the first entries on the shelf as a blob, and returns the rest.
func (s *saver[T]) nextBlob(ctx context.Context, enc encoder[T], entries []entry[T]) (_ *blob, rest []entry[T], _ error) {
	room, err := s.shelf.room()
	if err = cmp.Or(err, context.Cause(ctx)); err != nil {
		return nil, entries, err
	}
	encoded, rest := enc.encodeSome(ctx, entries)
	var records []*record
	var size int
	for i, e := range encoded {
		size += len(e.record.encoded)
		if size > room {
			err = fmt.Errorf("the backlog is %w of %d MiB", errLimit, maxSavedBytes>>20)
		}
		if err != nil || size > blobBytes && i > 0 {
			// The entries before rest are used up, so they make room for these.
			rest = entries[len(entries)-len(rest)-len(encoded[i:]):]
			copy(rest, encoded[i:])
			break
		}
		records = append(records, e.record)
	}
	if len(records) == 0 {
		return nil, rest, err
	}
	s.order = max(s.order+1, enc.stamp.time(&encoded[0]).UnixNano())
	return s.shelf.add(s.order, records), rest, err
}

// writer puts a few blobs at once, and stops at the first failure.
type writer[T any] struct {
	*saver[T]
	puts   errgroup.Group
	failed atomic.Bool
}

func (s *saver[T]) newWriter() *writer[T] {
	w := &writer[T]{saver: s}
	w.puts.SetLimit(parallelPuts)
	return w
}

func (w *writer[T]) write(ctx context.Context, b *blob) {
	w.puts.Go(func() error {
		if err := w.store.put(ctx, b.key, b.records); err != nil {
			w.failed.Store(true)
			w.shelf.setState(b, writeFailed)
			return err
		}
		w.shelf.setState(b, stored)
		w.ledger.markSaved(b.records)
		return nil
	})
}
