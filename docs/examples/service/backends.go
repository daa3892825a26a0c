package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
)

// pool stands in for a database pool, so that the example needs no database. It
// writes each row to a file, takes a moment to do so, and fails once it is closed.
type pool struct{ file *os.File }

func openPool(path string) (*pool, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	return &pool{file}, err
}

func (p *pool) insert(ctx context.Context, row string) error {
	select {
	case <-time.After(20 * time.Millisecond):
		_, err := fmt.Fprintln(p.file, row)
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// insertReceipt is the queue's sink. It delivers the first receipt of the batch.
func (p *pool) insertReceipt(ctx context.Context, batch []flush.Item[string]) (int, error) {
	if err := p.insert(ctx, "receipt "+batch[0].Value); err != nil {
		return 0, err
	}
	return 1, nil
}

// OnShutdown closes the pool.
func (p *pool) OnShutdown(context.Context) error { return p.file.Close() }

// readLines stands in for a subscription to a message broker.
func readLines(r io.Reader) <-chan string {
	lines := make(chan string)
	go func() {
		for scanner := bufio.NewScanner(r); scanner.Scan(); {
			lines <- scanner.Text()
		}
	}()
	return lines
}
