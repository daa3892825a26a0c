package manager_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"testing"
	"time"

	"google.golang.org/grpc"
	grpcstatus "google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	crmanager "sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/manager"
)

// offline returns a manager whose API server never answers, with the runnables added.
func offline(t *testing.T, construct constructor, opts ctrl.Options, runnables ...crmanager.Runnable) ctrl.Manager {
	t.Helper()
	opts.Metrics.BindAddress = "0"
	mgr, err := construct(inMemory(hangingAPI), opts)
	expect.NoError(t, err)
	for _, r := range runnables {
		expect.NoError(t, mgr.Add(r))
	}
	return mgr
}

// runAndSignal signals a manager after 1 s, and returns the time from then to its end.
func runAndSignal(t *testing.T, mgr ctrl.Manager) (time.Duration, error) {
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(time.Second, cancel)
	signal := time.Now().Add(time.Second)
	err := mgr.Start(ctx)
	return time.Since(signal), err
}

func returnsAtSignal(err error) func(context.Context) error {
	return func(ctx context.Context) error {
		<-ctx.Done()
		return err
	}
}

func stoppedWorkBehaviour(t *testing.T, construct constructor) {
	for _, stopped := range []error{
		context.Canceled,
		http.ErrServerClosed,
		fmt.Errorf("serving: %w", http.ErrServerClosed),
		&net.OpError{Op: "accept", Net: "tcp", Err: net.ErrClosed},
		grpc.ErrServerStopped,
		grpcstatus.FromContextError(context.Canceled).Err(),                      // from a gRPC call or stream
		errors.New("watching: " + context.Canceled.Error()),                      // wrapped with %v
		wait.ErrorInterrupted(errors.New("timed out waiting for the condition")), // from wait.PollUntil
		apierrors.NewTimeoutError("failed waiting for *v1.Pod Informer to sync", 0),
		errors.New("failed to wait for caches to sync"),
	} {
		mgr := offline(t, construct, ctrl.Options{}, worker{"server", false, returnsAtSignal(stopped)})
		if _, err := runAndSignal(t, mgr); err != nil {
			t.Errorf("a runnable returned %q, and Start returned %q", stopped, err)
		}
	}
}

func longTimeoutBehaviour(t *testing.T, construct constructor) {
	mgr := offline(t, construct, ctrl.Options{GracefulShutdownTimeout: new(25 * time.Second)},
		worker{"cleanup", false, stopsIn(12 * time.Second)})
	if took, err := runAndSignal(t, mgr); err != nil || took.Round(time.Second) != 12*time.Second {
		t.Errorf("Start returned %v after %s", err, took)
	}
}

func overrunBehaviour(t *testing.T, construct constructor) {
	mgr := offline(t, construct, ctrl.Options{GracefulShutdownTimeout: new(3 * time.Second)}, worker{"stuck", false, hangs(t)})
	took, err := runAndSignal(t, mgr)
	if !errors.Is(err, context.DeadlineExceeded) || took.Round(time.Second) != 3*time.Second {
		t.Errorf("Start returned %v after %s", err, took)
	}
	if _, isOurs := mgr.(*manager.Manager); isOurs && !errors.Is(err, flush.ErrCeilingExceeded) {
		t.Errorf("%v is not ErrCeilingExceeded", err)
	}
}

func failureAndOverrunBehaviour(t *testing.T, construct constructor) {
	mgr := offline(t, construct, ctrl.Options{GracefulShutdownTimeout: new(3 * time.Second)},
		worker{"stuck", false, hangs(t)},
		worker{"fragile", false, func(context.Context) error {
			time.Sleep(time.Second)
			return errBroken
		}})
	if err := mgr.Start(t.Context()); !errors.Is(err, errBroken) || !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Start returned %v", err)
	}
}

func deadlineBehaviour(t *testing.T, construct constructor) {
	mgr := offline(t, construct, ctrl.Options{}, worker{"sweeper", true, func(ctx context.Context) error {
		<-ctx.Done()
		expect.Equal(t, "the runnable's context", ctx.Err(), context.Canceled)
		return ctx.Err()
	}})
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	expect.NoError(t, mgr.Start(ctx))
}

// slowSource never syncs, and then returns the error that it was retrying.
type slowSource struct{ source.TypedFunc[string] }

func (slowSource) WaitForSync(ctx context.Context) error { return returnsAtSignal(errBroken)(ctx) }

func interruptedSourceBehaviour(t *testing.T, construct constructor) {
	lease := newLease()
	lease.giveTo("other")
	// A leader's controller waits in Start, and a standby's in Warmup.
	for warmup, managerOptions := range map[bool]ctrl.Options{false: {}, true: lease.options("standby")} {
		mgr := offline(t, construct, managerOptions)
		opts := options(reconciler(func(context.Context) {}))
		opts.SkipNameValidation, opts.EnableWarmup = new(true), &warmup
		c := expect.Must(controller.NewTyped("orders", mgr, opts))
		expect.NoError(t, c.Watch(slowSource{func(context.Context, workqueue.TypedRateLimitingInterface[string]) error { return nil }}))
		if _, err := runAndSignal(t, mgr); err != nil {
			t.Errorf("with warm-up %v, Start returned %v", warmup, err)
		}
	}
}

type failsToWarmUp struct{ worker }

func (failsToWarmUp) Warmup(context.Context) error { return errBroken }

func failedWarmupBehaviour(t *testing.T, construct constructor) {
	mgr := offline(t, construct, ctrl.Options{}, failsToWarmUp{worker{"cold", true, stopsIn(0)}})
	if _, err := runAndSignal(t, mgr); !errors.Is(err, errBroken) {
		t.Errorf("Start returned %v", err)
	}
}
