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
	alerts, err := flush.NewQueue("alerts", sink, flush.QueueOptions{})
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
	chat, _ := flush.NewQueue("chat", rateLimited, flush.QueueOptions{})
	pager, _ := flush.NewQueue("pager", printTo("pager"), flush.QueueOptions{})
	notifier := &Notifier{chat, pager}
	_ = notifier.Notify("disk full")

	err := flush.NewRunnable("notifier", notifier).Start(signalled())
	if lost, ok := errors.AsType[*flush.AbandonedError](err); ok {
		fmt.Println(lost)
	}
	// Output:
	// pager: disk full
	// queue "chat": 1 message(s) abandoned
}

// What one process cannot deliver in time, the next one does.
func Example_handOver() {
	dir, _ := os.MkdirTemp("", "parked")
	defer os.RemoveAll(dir)
	store, err := dirstore.New(dir)
	if err != nil {
		log.Panic(err)
	}

	old, _ := flush.NewQueue("alerts", rateLimited, flush.QueueOptions{Store: store})
	_ = old.Send("disk full")
	err = old.Start(signalled())
	fmt.Println("parked:", old.Stats().Parked, err)

	next, _ := flush.NewQueue("alerts", printTo("next pod"), flush.QueueOptions{Store: store})
	for next.Stats().Delivered == 0 {
		time.Sleep(time.Millisecond)
	}
	_ = next.Start(signalled())
	// Output:
	// parked: 1 <nil>
	// next pod: disk full
}

// A handler answers 202 only when a kill can no longer lose the order.
func ExampleQueue_Sync() {
	dir, _ := os.MkdirTemp("", "orders")
	defer os.RemoveAll(dir)
	store, err := dirstore.New(dir)
	if err != nil {
		log.Panic(err)
	}

	orders, err := flush.NewQueue("orders", rateLimited, flush.QueueOptions{Store: store, SyncAfter: time.Second})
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
	receipts, _ := flush.NewQueue("receipts", printTo("mail"), flush.QueueOptions{})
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
