package peers

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	bolt "go.etcd.io/bbolt"
	"golang.org/x/sync/errgroup"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/dirstore"
	"github.com/lastcall-k8s/lastcall/flush/secretstore"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/stats"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
)

var message = strings.Repeat("m", 200)

func TestMain(m *testing.M) {
	// A line in either log would break up a line of results.
	logf.SetLogger(logr.Discard())
	slog.SetDefault(slog.New(slog.DiscardHandler))
	os.Exit(testenv.Run(m))
}

// BenchmarkSync64Senders reports x-bbolt, our messages a second over those of the
// faster of bbolt's Update and Batch. x-tuned-bbolt compares with a Batch that has
// been told the number of senders, and so never waits for its timer.
func BenchmarkSync64Senders(b *testing.B) {
	l := load{senders: 64, each: 25}
	rates := compare(b, map[string]func() float64{
		"sync":        func() float64 { return l.sync(b, folder(b)) },
		"update":      func() float64 { return l.bolt(b, (*bolt.DB).Update, 0) },
		"batch":       func() float64 { return l.bolt(b, (*bolt.DB).Batch, 0) },
		"tuned-batch": func() float64 { return l.bolt(b, (*bolt.DB).Batch, l.senders) },
	})
	b.ReportMetric(rates["sync"]/max(rates["update"], rates["batch"]), "x-bbolt")
	b.ReportMetric(rates["sync"]/rates["tuned-batch"], "x-tuned-bbolt")
}

// BenchmarkSync1Sender reports x-put, the time of Send and Sync over that of one
// bare Put, and x-bbolt as above.
func BenchmarkSync1Sender(b *testing.B) {
	l := load{senders: 1, each: 200}
	run := func(newStore func(*testing.B) flush.Store) func(*testing.B) {
		return func(b *testing.B) {
			rates := compare(b, map[string]func() float64{
				"sync":   func() float64 { return l.sync(b, newStore(b)) },
				"put":    func() float64 { return l.put(b, newStore(b)) },
				"update": func() float64 { return l.bolt(b, (*bolt.DB).Update, 0) },
				"batch":  func() float64 { return l.bolt(b, (*bolt.DB).Batch, 0) },
			})
			b.ReportMetric(rates["put"]/rates["sync"], "x-put")
			b.ReportMetric(rates["sync"]/max(rates["update"], rates["batch"]), "x-bbolt")
		}
	}
	b.Run("dirstore", run(folder))
	b.Run("secretstore", run(secrets))
}

// compare runs the ways in turn, in a new order each round, and reports and
// returns the median of each one's messages a second.
func compare(b *testing.B, ways map[string]func() float64) map[string]float64 {
	rounds := map[string][]float64{}
	for b.Loop() {
		for name, way := range ways {
			rounds[name] = append(rounds[name], way())
		}
	}
	b.ReportMetric(0, "ns/op")
	medians := map[string]float64{}
	for name, rates := range rounds {
		medians[name] = stats.Median(rates)
		b.ReportMetric(medians[name], name+"-msg/s")
	}
	return medians
}

func folder(b *testing.B) flush.Store { return expect.Must(dirstore.New(b.TempDir())) }

func secrets(b *testing.B) flush.Store {
	store := expect.Must(secretstore.New(testenv.Config(b), secretstore.Options{Namespace: testenv.Namespace(b)}))
	expect.Must(store.List(b.Context(), "orders")) // opens the connection
	return store
}

// load is a number of senders, each of which waits until its message is safe
// before it sends the next.
type load struct{ senders, each int }

// rate returns the messages a second that save achieves.
func (l load) rate(b *testing.B, save func(n int) error) float64 {
	var senders errgroup.Group
	start := time.Now()
	for sender := range l.senders {
		senders.Go(func() (err error) {
			for i := 0; i < l.each && err == nil; i++ {
				err = save(sender*l.each + i)
			}
			return err
		})
	}
	expect.NoError(b, senders.Wait())
	return float64(l.senders*l.each) / time.Since(start).Seconds()
}

// sync uses a queue whose destination is down, so that every message is written.
func (l load) sync(b *testing.B, store flush.Store) float64 {
	down := flush.SinkFunc[string](func(context.Context, []flush.Item[string]) (int, error) {
		return 0, errors.New("connection refused")
	})
	q := expect.Must(flush.NewQueue("orders", down, flush.QueueOptions{Store: store}))
	rate := l.rate(b, func(int) error { return errors.Join(q.Send(message), q.Sync(b.Context())) })

	ctx, cancel := context.WithTimeout(b.Context(), 2*time.Second)
	defer cancel()
	expect.NoError(b, q.OnShutdown(ctx))
	expect.Equal(b, "messages parked", q.Stats().Parked, int64(l.senders*l.each))
	return rate
}

func (l load) put(b *testing.B, store flush.Store) float64 {
	return l.rate(b, func(n int) error { return store.Put(b.Context(), "orders", fmt.Sprint(n), []byte(message)) })
}

// bolt syncs every commit, with the options that make bbolt's commits cheapest.
// A batchSize of 0 keeps its default.
func (l load) bolt(b *testing.B, commit func(*bolt.DB, func(*bolt.Tx) error) error, batchSize int) float64 {
	options := &bolt.Options{NoFreelistSync: true, FreelistType: bolt.FreelistMapType}
	db := expect.Must(bolt.Open(filepath.Join(b.TempDir(), "db"), 0o600, options))
	defer db.Close()
	db.MaxBatchSize = cmp.Or(batchSize, db.MaxBatchSize)
	return l.rate(b, func(n int) error {
		return commit(db, func(tx *bolt.Tx) error {
			bucket, err := tx.CreateBucketIfNotExists([]byte("orders"))
			if err != nil {
				return err
			}
			return bucket.Put(binary.BigEndian.AppendUint64(nil, uint64(n)), []byte(message))
		})
	})
}
