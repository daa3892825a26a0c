package flush_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/dirstore"
)

// signalled stands in for manager.SetupSignalHandler, with the signal sent.
func signalled() context.Context {
	ctx, sigterm := context.WithCancel(context.Background())
	sigterm()
	return ctx
}

func printTo(name string) flush.Sink[string] {
	return flush.SinkFunc[string](func(_ context.Context, batch []flush.Item[string]) (int, error) {
		for _, item := range batch {
			fmt.Println(name+":", item.Value)
		}
		return len(batch), nil
	})
}

var rateLimited = flush.SinkFunc[string](func(context.Context, []flush.Item[string]) (int, error) {
	return 0, flush.RetryAfter(errors.New("too many requests"), time.Hour)
})

func ExampleQueue() {
	sink := flush.SinkFunc[string](func(_ context.Context, batch []flush.Item[string]) (int, error) {
		for i, item := range batch {
			if item.Value == "" {
				return i, flush.Permanent(errors.New("empty message"))
			}
			fmt.Println(item.Value)
		}
		return len(batch), nil
	})
	alerts, err := flush.NewQueue("shop-alerts", sink, flush.QueueOptions{})
	if err != nil {
		log.Panic(err)
	}
	_ = alerts.Send("disk almost full") // a refusal is counted and logged as well
	_ = alerts.Send("")
	_ = alerts.Send("disk full")

	err = alerts.Start(signalled()) // in an operator: mgr.Add(alerts)
	fmt.Printf("%+v %v\n", alerts.Stats(), err)
	// Output:
	// disk almost full
	// disk full
	// {Accepted:3 Delivered:2 Rejected:1 Parked:0 Abandoned:0 Pending:0 Refused:0} <nil>
}

// Notifier has one queue for each destination, so a dead one slows no other.
type Notifier struct{ chat, pager *flush.Queue[string] }

func (n *Notifier) Notify(text string) error {
	return errors.Join(n.chat.Send(text), n.pager.Send(text))
}

func (n *Notifier) OnShutdown(ctx context.Context) error {
	return errors.Join(n.chat.OnShutdown(ctx), n.pager.OnShutdown(ctx))
}

func Example_oneQueueEach() {
	chat, _ := flush.NewQueue("shop-chat", rateLimited, flush.QueueOptions{})
	pager, _ := flush.NewQueue("shop-pager", printTo("pager"), flush.QueueOptions{})
	notifier := &Notifier{chat, pager}
	_ = notifier.Notify("disk full")

	err := flush.NewRunnable("notifier", notifier).Start(signalled())
	if lost, ok := errors.AsType[*flush.AbandonedError](err); ok {
		fmt.Println(lost)
	}
	// Output:
	// pager: disk full
	// queue "shop-chat": 1 message(s) abandoned
}

// What one process cannot deliver in time, the next one does.
func Example_handOver() {
	dir, _ := os.MkdirTemp("", "parked")
	defer os.RemoveAll(dir)
	store, err := dirstore.New(dir)
	if err != nil {
		log.Panic(err)
	}

	old, _ := flush.NewQueue("shop-alerts", rateLimited, flush.QueueOptions{Store: store})
	_ = old.Send("disk full")
	err = old.Start(signalled())
	fmt.Println("parked:", old.Stats().Parked, err)

	next, _ := flush.NewQueue("shop-alerts", printTo("next pod"), flush.QueueOptions{Store: store})
	_ = next.OnShutdown(context.Background())
	// Output:
	// parked: 1 <nil>
	// next pod: disk full
}

// A panic or os.Exit runs no shutdown, so the program must wait for its last message.
func ExampleQueue_Flush() {
	alerts, _ := flush.NewQueue("shop-alerts", printTo("chat"), flush.QueueOptions{})
	lastWords := func(text string) {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		if err := errors.Join(alerts.Send(text), alerts.Flush(ctx)); err != nil {
			log.Print(err)
		}
	}
	lastWords("the database is corrupt") // then os.Exit(1), or panic
	// Output: chat: the database is corrupt
}

func listRejected(ctx context.Context, store flush.Store) error {
	keys, err := store.List(ctx, "shop-orders/rejected")
	for _, key := range keys {
		blob, err := store.Get(ctx, "shop-orders/rejected", key)
		if err != nil {
			return err
		}
		fmt.Printf("%s\n", blob)
	}
	return err
}

func replayRejected(ctx context.Context, store flush.Store, sink flush.Sink[string]) error {
	replay, err := flush.NewQueue("shop-orders/rejected", sink, flush.QueueOptions{Store: store})
	if err != nil {
		return err
	}
	return replay.OnShutdown(ctx)
}

// Messages that have failed for an hour are in the store, under another queue name.
func Example_rejected() {
	dir, _ := os.MkdirTemp("", "parked")
	defer os.RemoveAll(dir)
	store, err := dirstore.New(dir)
	if err != nil {
		log.Panic(err)
	}
	ctx := context.Background()
	_ = store.Put(ctx, "shop-orders/rejected", "1798192800000000000-k3vq7zt2m5xa4bcd", // as a queue would
		[]byte(`{"version":1,"crc32":2125722162,"messages":[{"id":"k3vq7zt2m5xa4bcd-1","time":"2026-12-25T10:00:00Z","value":"order 17"}]}`))

	fmt.Println(listRejected(ctx, store))
	fmt.Println(replayRejected(ctx, store, printTo("replayed")))
	fmt.Println(listRejected(ctx, store))
	// Output:
	// {"version":1,"crc32":2125722162,"messages":[{"id":"k3vq7zt2m5xa4bcd-1","time":"2026-12-25T10:00:00Z","value":"order 17"}]}
	// <nil>
	// replayed: order 17
	// <nil>
	// <nil>
}

// A handler answers 202 only when a kill can no longer lose the order.
func ExampleQueue_Sync() {
	dir, _ := os.MkdirTemp("", "orders")
	defer os.RemoveAll(dir)
	store, err := dirstore.New(dir)
	if err != nil {
		log.Panic(err)
	}

	orders, err := flush.NewQueue("shop-orders", rateLimited, flush.QueueOptions{Store: store})
	if err != nil {
		log.Panic(err)
	}
	handler := func(w http.ResponseWriter, r *http.Request) {
		err := orders.Send(r.FormValue("order"))
		if err == nil {
			err = orders.Sync(r.Context())
		}
		if err != nil {
			http.Error(w, "try again later", http.StatusServiceUnavailable)
			return
		}
		w.WriteHeader(http.StatusAccepted)
	}

	reply := httptest.NewRecorder()
	handler(reply, httptest.NewRequest(http.MethodPost, "/?order=17", nil))
	files, _ := os.ReadDir(dir)
	fmt.Println(reply.Code, "pending:", orders.Stats().Pending, "stored:", len(files) > 0)
	_ = orders.Start(signalled())
	// Output: 202 pending: 1 stored: true
}

type printExporter struct{}

func (printExporter) Shutdown(context.Context) error { return nil }

func (printExporter) ExportSpans(_ context.Context, spans []sdktrace.ReadOnlySpan) error {
	for _, span := range spans {
		fmt.Println("exported", span.Name())
	}
	return nil
}

// A tracer provider stops after the drain, or it would drop the last spans.
func ExampleAfterDrain_openTelemetry() {
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(printExporter{}))
	_, span := provider.Tracer("shop").Start(context.Background(), "checkout")
	span.End()

	traces := flush.NewRunnable("traces", flush.AfterDrain(flush.ShutdownFunc(provider.Shutdown)))

	fmt.Println(traces.Start(signalled())) // in an operator: mgr.Add(traces)
	// Output:
	// exported checkout
	// <nil>
}

// Shop hands its queue over at the signal, and closes its pool only when no
// request can need it.
type Shop struct {
	DB       *sql.DB
	Receipts *flush.Queue[string]
}

func (s *Shop) OnShutdown(ctx context.Context) error {
	closePool := flush.AfterDrain(flush.ShutdownFunc(func(context.Context) error { return s.DB.Close() }))
	return errors.Join(s.Receipts.OnShutdown(ctx), closePool.OnShutdown(ctx))
}

func ExampleAfterDrain_databasePool() {
	receipts, _ := flush.NewQueue("shop-receipts", printTo("mail"), flush.QueueOptions{})
	shop := &Shop{DB: sql.OpenDB(nil), Receipts: receipts} // with your driver's connector
	_ = shop.Receipts.Send("order 17")

	err := flush.NewRunnable("shop", shop).Start(signalled())
	fmt.Println(err, shop.DB.Ping())
	// Output:
	// mail: order 17
	// <nil> sql: database is closed
}

// Two holders of the same state would each run its cleanup.
func ExampleOnce() {
	state := flush.Once(flush.ShutdownFunc(func(context.Context) error {
		fmt.Println("cleaning up")
		return nil
	}))
	_ = flush.NewRunnable("public", state).Start(signalled())
	_ = flush.NewRunnable("admin", state).Start(signalled())
	// Output: cleaning up
}
