//go:build linux || darwin

package main

import (
	"compress/gzip"
	"context"
	"crypto/tls"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/httpsink"
	"github.com/lastcall-k8s/lastcall/flush/slack"
	"github.com/lastcall-k8s/lastcall/flush/telegram"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/serve"
)

// subject is the program under test. It stops safely, but for the one flaw that it is given.
type subject struct {
	flaw, notify, record string
	tls                  bool
	delay                time.Duration

	stopping atomic.Bool
	dropped  atomic.Bool
	work     sync.WaitGroup
	mu       sync.Mutex
	batch    []string
}

// runSubject takes a kind of server, and flags.
func runSubject(args []string) {
	var s subject
	flags := flag.NewFlagSet("subject", flag.ExitOnError)
	flags.StringVar(&s.flaw, "flaw", "", "")
	flags.StringVar(&s.notify, "notify", "", "how each request's id goes to the receiver")
	flags.StringVar(&s.record, "record", "", "a file with a line for each request")
	// The default is well above the lag of the tests, also on a busy machine.
	flags.DurationVar(&s.delay, "delay", 2500*time.Millisecond, "how long it serves after the signal")
	flags.BoolVar(&s.tls, "tls", false, "")
	_ = flags.Parse(args[1:])
	map[string]func(){"http": s.serveHTTP, "grpc": s.serveGRPC, "library": s.serveWithLibrary, "daemon": startDaemon}[args[0]]()
}

func listen() net.Listener { return expect.Must(net.Listen("tcp", os.Getenv("ADDR"))) }
func receiverURL() string  { return "http://" + os.Getenv("RECEIVER") }

func stopSignal() <-chan os.Signal {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM)
	return signals
}

func (s *subject) serveHTTP() {
	var signals <-chan os.Signal
	if s.flaw != "no-handler" {
		signals = stopSignal()
	}
	listener, server := listen(), &http.Server{Handler: s}
	if s.tls {
		donor := httptest.NewTLSServer(nil)
		donor.Close()
		listener = tls.NewListener(listener, donor.TLS)
	}
	fmt.Println("the subject listens")
	go server.Serve(listener) //nolint:errcheck // It ends with the listener.
	<-signals
	s.stopping.Store(true)
	if s.flaw == "stops-listening" {
		listener.Close()
	}
	if s.flaw != "no-delay" {
		time.Sleep(s.delay)
	}
	if s.flaw != "cuts-requests" {
		_ = server.Shutdown(context.Background())
	}
	if s.flaw != "drops-work" {
		s.work.Wait()
	}
	if s.notify == "at-exit" {
		postCompressed(strings.Join(s.batch, ""))
	}
}

func (s *subject) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	stopping := s.stopping.Load()
	if stopping && s.flaw != "keeps-alive" && s.flaw != "no-delay" {
		w.Header().Set("Connection", "close")
	}
	if s.record != "" {
		line := fmt.Sprintf("%s %s %s %q %q %s\n", r.Method, r.Host, r.RequestURI, r.Header["Content-Type"], r.Header["X-Token"], body)
		file := expect.Must(os.OpenFile(s.record, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600))
		expect.Must(file.WriteString(line))
		file.Close()
	}
	switch {
	case r.URL.Path == "/ready":
	case r.URL.Path == "/slow":
		time.Sleep(300 * time.Millisecond)
	case r.URL.Path == "/missing":
		w.WriteHeader(http.StatusNotFound)
	case r.URL.Path == "/moved":
		http.Redirect(w, r, "/missing", http.StatusFound)
	case r.URL.Path == "/crash":
		os.Exit(4)
	case r.URL.Path == "/unavailable", stopping && s.flaw == "errors":
		w.WriteHeader(http.StatusServiceUnavailable)
	case r.URL.Path == "/hang", stopping && s.flaw == "cuts-requests":
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	case stopping && s.flaw == "drops-one" && !s.dropped.Swap(true):
		panic(http.ErrAbortHandler)
	default:
		s.forward(r.URL.Query().Get("id") + string(body))
	}
}

func (s *subject) forward(id string) {
	post := func(client *http.Client) {
		if resp, err := client.Post(receiverURL(), "text/plain", strings.NewReader("done: "+id)); err == nil {
			resp.Body.Close()
		}
	}
	switch s.notify {
	case "later":
		s.work.Go(func() { post(http.DefaultClient) })
	case "impatiently":
		s.work.Go(func() { post(&http.Client{Timeout: 2 * time.Second}) })
	case "at-exit":
		s.mu.Lock()
		defer s.mu.Unlock()
		s.batch = append(s.batch, id)
	}
}

func postCompressed(text string) {
	var body strings.Builder
	writer := gzip.NewWriter(&body)
	fmt.Fprint(writer, text)
	writer.Close()
	req := expect.Must(http.NewRequest(http.MethodPost, receiverURL(), strings.NewReader(body.String())))
	req.Header.Set("Content-Encoding", "gzip")
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		log.Fatal(err)
	}
	resp.Body.Close()
}

// serveGRPC has no health service, so each answer is "unimplemented".
func (s *subject) serveGRPC() {
	signals, server := stopSignal(), grpc.NewServer()
	go server.Serve(listen()) //nolint:errcheck // It ends with the server.
	<-signals
	if s.flaw != "no-delay" {
		time.Sleep(s.delay)
	}
	if s.flaw != "no-goaway" {
		server.GracefulStop()
	}
}

// serveWithLibrary sends each request's body through a queue, to the sink that notify names.
func (s *subject) serveWithLibrary() {
	var sink flush.Sink[string]
	switch s.notify {
	case "slack":
		sink = expect.Must(slack.New(slack.Options{WebhookURL: receiverURL() + "/services/T/B/x"}))
	case "telegram":
		sink = expect.Must(telegram.New(telegram.Options{Token: "1:a", ChatID: "1", BaseURL: receiverURL()}))
	case "http":
		sink = expect.Must(httpsink.New[string](httpsink.Options{URL: receiverURL()}))
	default:
		sink = flush.SinkFunc[string](func(ctx context.Context, _ []flush.Item[string]) (int, error) {
			<-ctx.Done()
			return 0, ctx.Err()
		})
	}
	queue := expect.Must(flush.NewQueue("orders", sink, flush.QueueOptions{}))
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); queue.Send(string(body)) != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})}
	if s.flaw == "extra-port" {
		defer expect.Must(net.Listen("tcp", os.Getenv("RECEIVER"))).Close()
	}
	// The error is left out of the exit code, so that only the report can tell of a loss.
	log.Print(serve.Run(serve.Signal(), serve.Options{}, serve.HTTP("web", server, listen()), queue))
}

// startDaemon leaves a process that has neither its parent nor its process group.
func startDaemon() {
	daemon := exec.Command("sleep", "600")
	daemon.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := daemon.Start(); err != nil {
		log.Fatal(err)
	}
	fmt.Println(daemon.Process.Pid)
}
