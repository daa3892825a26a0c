package webhookserver_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/manager"
	"github.com/lastcall-k8s/lastcall/webhookserver"
)

// Shop is an application's state.
type Shop struct{ Alerts *flush.Queue[string] }

func (s *Shop) OnShutdown(ctx context.Context) error { return s.Alerts.OnShutdown(ctx) }

func (s *Shop) CreateOrder(w http.ResponseWriter, r *http.Request) {
	if err := s.Alerts.Send("ordered: " + r.PathValue("item")); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}

// The cleanup of the state delivers what requests have queued before Start returns.
func ExampleNewWithState() {
	chat := flush.SinkFunc[string](func(_ context.Context, batch []flush.Item[string]) (int, error) {
		fmt.Println(batch[0].Value)
		return 1, nil
	})
	alerts, err := flush.NewQueue("shop-alerts", chat, flush.QueueOptions{})
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}

	server := webhookserver.NewWithState(webhookserver.Options{Listener: listener, PlainHTTP: true}, &Shop{alerts})
	server.HandleFunc("POST /orders/{item}", (*Shop).CreateOrder)

	ctx, sigterm := context.WithCancel(context.Background())
	go func() {
		defer sigterm()
		if resp, err := http.Post("http://"+listener.Addr().String()+"/orders/tea", "", nil); err == nil {
			resp.Body.Close()
		}
	}()
	fmt.Println("Start returned", server.Start(ctx))
	// Output:
	// ordered: tea
	// Start returned <nil>
}

// A server that runs alone, with probes.
func ExampleOptionsFromEnv() {
	opts, err := webhookserver.OptionsFromEnv()
	if err != nil {
		log.Fatal(err)
	}
	server := webhookserver.New(opts)
	server.WebhookMux().Handle("GET /readyz", server.ReadinessHandler())
	server.WebhookMux().Handle("GET /healthz", server.LivenessHandler())

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	err = server.Start(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// The webhook server of an operator whose certificate comes from cert-controller,
// behind a load balancer that keeps idle connections for ten minutes.
func ExampleNew() {
	server := webhookserver.New(webhookserver.Options{
		WaitForCert: true,
		HTTPOpts: []func(*http.Server){
			func(srv *http.Server) { srv.IdleTimeout = 11 * time.Minute },
		},
	})
	mgr, err := manager.New(ctrl.GetConfigOrDie(), ctrl.Options{WebhookServer: server}, manager.Options{})
	if err != nil {
		log.Fatal(err)
	}
	if err := mgr.AddReadyzCheck("webhook", mgr.GetWebhookServer().StartedChecker()); err != nil {
		log.Fatal(err)
	}
	if err := mgr.Start(manager.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}

// Server-sent events that say goodbye.
func ExampleStopping() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	server := webhookserver.New(webhookserver.Options{Listener: listener, PlainHTTP: true})
	events := make(chan string)

	server.WebhookMux().HandleFunc("GET /events", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for http.NewResponseController(w).Flush() == nil {
			select {
			case event := <-events:
				fmt.Fprintf(w, "data: %s\n\n", event)
			case <-webhookserver.Stopping(r.Context()):
				fmt.Fprint(w, "data: reconnect\n\n")
				return
			case <-r.Context().Done():
				return
			}
		}
	})

	ctx, sigterm := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- server.Start(ctx) }()
	resp, err := http.Get("http://" + listener.Addr().String() + "/events")
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	events <- "hello"
	sigterm()
	stream, err := io.ReadAll(resp.Body)
	fmt.Printf("%q %v %v\n", stream, err, <-stopped)
	// Output: "data: hello\n\ndata: reconnect\n\n" <nil> <nil>
}
