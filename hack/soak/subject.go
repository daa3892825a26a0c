package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	ctrlmanager "sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/httpsink"
	"github.com/lastcall-k8s/lastcall/flush/secretstore"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
	"github.com/lastcall-k8s/lastcall/internal/testutil/traffic"
	"github.com/lastcall-k8s/lastcall/manager"
	"github.com/lastcall-k8s/lastcall/serve"
	"github.com/lastcall-k8s/lastcall/webhookserver"
)

// These agree with subject.yaml.
const (
	namespace        = "soak"
	trafficNamespace = "soak-traffic"
	httpPort         = "8443"
	grpcPort         = "9090"
	certDir          = "/certs"
	evidenceDir      = "/evidence"
)

// podHeader names, in every answer, the Pod that gave it.
const podHeader = "soak-pod"

// logSuffix ends the name of a process's log, and alertPrefix begins that of its alert.
const (
	logSuffix   = ".log"
	alertPrefix = "alert from "
)

var errRunnable = errors.New("the runnable was told to fail")

// subject is the operator under test. It leaves every option of lastcall at its
// default, and gives the queue a store.
type subject struct {
	healthpb.UnimplementedHealthServer
	pod      string
	process  string // the Pod and the time of the start, since a container can start again
	failure  chan error
	queue    *flush.Queue[string]
	recorder events.EventRecorder
}

// runSubject logs to a folder of the node, because the kubelet deletes a Pod's
// log with the Pod.
func runSubject() error {
	s := &subject{pod: os.Getenv("POD_NAME"), failure: make(chan error, 1)}
	s.process = s.pod + time.Now().UTC().Format("_20060102_150405.000")
	log, err := os.Create(filepath.Join(evidenceDir, s.process+logSuffix))
	if err != nil {
		return err
	}
	ctrl.SetLogger(logr.FromSlogHandler(slog.NewTextHandler(log, nil)))
	klog.SetLogger(ctrl.Log)
	if err = debug.SetCrashOutput(log, debug.CrashOptions{}); err == nil {
		err = s.run()
	}
	if err != nil {
		ctrl.Log.Error(err, "Exiting")
	}
	return err
}

func (s *subject) run() error {
	mgr, err := manager.New(ctrl.GetConfigOrDie(), ctrl.Options{
		Cache:                  cache.Options{DefaultNamespaces: map[string]cache.Config{namespace: {}}},
		Metrics:                metricsserver.Options{BindAddress: "0"},
		HealthProbeBindAddress: ":8081",
		WebhookServer:          webhookserver.New(webhookserver.Options{CertDir: certDir}),
		LeaderElection:         true,
		LeaderElectionID:       "subject",
		// The release is what could bring two leaders. Without it, each restart
		// would also wait 15 s for the lease to expire.
		LeaderElectionReleaseOnCancel: true,
	}, manager.Options{})
	if err != nil {
		return err
	}
	s.recorder = mgr.GetEventRecorder("subject")
	mgr.GetWebhookServer().Register("/validate", &admission.Webhook{Handler: admission.HandlerFunc(admit)})
	if err := errors.Join(
		s.addQueue(mgr),
		s.addServers(mgr),
		ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(leaderWork{filepath.Join(evidenceDir, s.process+termSuffix)}),
		mgr.Add(ctrlmanager.RunnableFunc(s.runUntilToldToFail)),
		mgr.Add(flush.OnFailure(s.sendAlert)),
		mgr.AddReadyzCheck("webhook", mgr.GetWebhookServer().StartedChecker()),
	); err != nil {
		return err
	}
	return mgr.Start(manager.SetupSignalHandler())
}

func (s *subject) addQueue(mgr ctrl.Manager) error {
	sink, sinkErr := httpsink.New[string](httpsink.Options{URL: "http://" + receiverAddress})
	store, err := secretstore.New(mgr.GetConfig(), secretstore.Options{})
	if err := errors.Join(sinkErr, err); err != nil {
		return err
	}
	if s.queue, err = flush.NewQueue("messages", sink, flush.QueueOptions{Store: store}); err != nil {
		return err
	}
	return mgr.Add(s.queue)
}

func (s *subject) addServers(mgr ctrl.Manager) error {
	cert, certErr := tls.LoadX509KeyPair(filepath.Join(certDir, "tls.crt"), filepath.Join(certDir, "tls.key"))
	httpListener, httpErr := net.Listen("tcp", ":"+httpPort)
	grpcListener, grpcErr := net.Listen("tcp", ":"+grpcPort)
	if err := errors.Join(certErr, httpErr, grpcErr); err != nil {
		return err
	}
	httpServer := &http.Server{Handler: s.routes(), TLSConfig: &tls.Config{Certificates: []tls.Certificate{cert}}}
	grpcServer := grpc.NewServer()
	healthpb.RegisterHealthServer(grpcServer, s)
	return errors.Join(mgr.Add(serve.HTTP("http", httpServer, httpListener)), mgr.Add(serve.GRPC("grpc", grpcServer, grpcListener)))
}

func (s *subject) routes() http.Handler {
	mux := http.NewServeMux()
	handle := func(path string, do func(ctx context.Context, body string) error) {
		mux.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set(podHeader, s.pod)
			body, err := io.ReadAll(r.Body)
			if err == nil {
				err = do(r.Context(), string(body))
			}
			if err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
			}
		})
	}
	handle("/work", func(ctx context.Context, _ string) error { return work(ctx) })
	handle("/"+string(confirmed), s.sendAndSync)
	handle("/"+string(background), s.sendLater)
	handle("/"+string(event), s.recordEvent)
	handle("/fail", s.failRunnable)
	handle("/exhaust-memory", exhaustMemory)
	return mux
}

// work takes a millisecond, and one call in 500 takes half a second, so that a
// stop usually meets a call in progress. It fails if the call is cancelled.
func work(ctx context.Context) error {
	length := time.Millisecond
	if rand.N(500) == 0 {
		length = 500 * time.Millisecond
	}
	return sleep.For(ctx, length)
}

func admit(ctx context.Context, _ admission.Request) admission.Response {
	if err := work(ctx); err != nil {
		return admission.Errored(http.StatusServiceUnavailable, err)
	}
	return admission.Allowed("").WithWarnings(traffic.Warning)
}

// Check is the gRPC call. The health service stands in for a service of our own,
// which would need generated code.
func (s *subject) Check(ctx context.Context, _ *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	return &healthpb.HealthCheckResponse{}, errors.Join(grpc.SetHeader(ctx, metadata.Pairs(podHeader, s.pod)), work(ctx))
}

func (s *subject) sendAndSync(ctx context.Context, message string) error {
	if err := s.queue.Send(message); err != nil {
		return err
	}
	return s.queue.Sync(ctx)
}

// sendLater sends the message well after the request has been answered, from a
// goroutine that lastcall is not told about.
func (s *subject) sendLater(_ context.Context, message string) error {
	go func() {
		time.Sleep(300 * time.Millisecond)
		s.send(message)
	}()
	return nil
}

func (s *subject) sendAlert(_ context.Context, cause error) {
	s.send(fmt.Sprintf("%s%s: %v", alertPrefix, s.process, cause))
}

func (s *subject) send(message string) {
	if err := s.queue.Send(message); err != nil {
		ctrl.Log.Error(err, "The queue refused a message", "message", message)
	}
}

func (s *subject) runUntilToldToFail(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case err := <-s.failure:
		return err
	}
}

// failRunnable is called at most once in a process.
func (s *subject) failRunnable(context.Context, string) error {
	s.failure <- errRunnable
	return nil
}

// recordEvent gives each Event an object of its own, so that none is folded into another.
func (s *subject) recordEvent(_ context.Context, message string) error {
	about := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: trafficNamespace, Name: message}}
	s.recorder.Eventf(about, nil, corev1.EventTypeNormal, "Called", "Answer", "The soak test has called.")
	return nil
}

// exhaustMemory takes four times the container's limit, so the kernel kills the process.
func exhaustMemory(context.Context, string) error {
	const mebibytes = 512
	var held [][]byte
	for range mebibytes {
		held = append(held, slices.Repeat([]byte{1}, 1<<20))
	}
	runtime.KeepAlive(held)
	return fmt.Errorf("still alive with %d MiB", mebibytes)
}
