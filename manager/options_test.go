package manager_test

import (
	"flag"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/manager"
	"github.com/lastcall-k8s/lastcall/webhookserver"
)

func parseFlags(args ...string) (manager.Options, error) {
	var opts manager.Options
	fs := flag.NewFlagSet("operator", flag.ContinueOnError)
	fs.SetOutput(io.Discard)
	opts.BindFlags(fs)
	err := fs.Parse(args)
	return opts, err
}

func TestFlags(t *testing.T) {
	if opts, err := parseFlags(); err != nil || opts != (manager.Options{}) {
		t.Errorf("no flags gave %+v, %v", opts, err)
	}
	opts, err := parseFlags("--grace-period=30", "--drain-delay", " 0S\n", "--run-hooks-on-failure")
	if err != nil || opts.GracePeriod != 30*time.Second || opts.DrainDelay == nil || *opts.DrainDelay != 0 || !opts.RunHooksOnFailure {
		t.Errorf("got %+v, %v", opts, err)
	}
	for _, bad := range []string{"grace-period=soon", "drain-delay=-1s"} {
		name, _, _ := strings.Cut(bad, "=")
		if _, err := parseFlags("--" + bad); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("--%s gave %v", bad, err)
		}
	}
}

func TestNewNamesABadSetting(t *testing.T) {
	for want, tc := range map[string]struct {
		variable string
		opts     ctrl.Options
		shutdown manager.Options
	}{
		"LASTCALL_GRACE_PERIOD": {variable: "soon"},
		"GracePeriod":           {shutdown: manager.Options{GracePeriod: -time.Second}},
		"DrainDelay":            {shutdown: manager.Options{DrainDelay: new(-time.Second)}},
		"LeaderElectionID":      {opts: ctrl.Options{LeaderElection: true}},
		"leaseDuration": {opts: ctrl.Options{
			LeaderElection: true, LeaderElectionResourceLockInterface: newLease().lock("a"), LeaseDuration: new(time.Second),
		}},
		"state is nil": {opts: ctrl.Options{WebhookServer: webhookserver.NewWithState[flush.AppShutdown](webhookserver.Options{}, nil)}},
	} {
		t.Run(want, func(t *testing.T) {
			t.Setenv("LASTCALL_GRACE_PERIOD", tc.variable)
			if _, err := manager.New(inMemory(hangingAPI), tc.opts, tc.shutdown); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("New returned %v", err)
			}
		})
	}
}

func TestGracefulShutdownTimeoutOnlyLowersAKnownCeiling(t *testing.T) {
	for timeout, want := range map[time.Duration]time.Duration{
		3 * time.Second: 3 * time.Second, 30 * time.Second: ceiling, 0: ceiling, -1: ceiling,
	} {
		onFakeClock(t, timeout.String(), func(t *testing.T) {
			r := newRig(t, ctrl.Options{GracefulShutdownTimeout: &timeout}, manager.Options{GracePeriod: 10 * time.Second})
			if r.add(hook("stuck", hangs(t))).start().signal().exitsAfter(want) == nil {
				t.Error("Start returned nil")
			}
			if logged := len(r.log.Lines("GracefulShutdownTimeout is overridden")) == 1; logged != (timeout != want) {
				t.Errorf("the log is\n%s", r.log)
			}
		})
	}
}

func TestGracefulShutdownTimeoutIsTheCeilingIfNoGraceIsKnown(t *testing.T) {
	onFakeClock(t, "25s", func(t *testing.T) {
		r := newRig(t, ctrl.Options{GracefulShutdownTimeout: new(25 * time.Second)}, manager.Options{})
		r.add(worker{"cleanup", true, stopsIn(12 * time.Second)}).start().signal().exitsCleanlyAfter(12 * time.Second)
		r.logsOnce("Shutdown limits", `"source"="GracefulShutdownTimeout"`, `"ceiling"="25s"`)
	})
}

func TestLongDrainDelayIsCutWithALogLine(t *testing.T) {
	onFakeClock(t, "one minute", func(t *testing.T) {
		r := newRig(t, ctrl.Options{}, manager.Options{DrainDelay: new(time.Minute)})
		r.addServer(func(http.ResponseWriter, *http.Request) {})
		r.start().signal().exitsCleanlyAfter(ceiling - 2*time.Second)
		r.logsOnce("The drain delay is cut", "1m0s", "7s")
	})
}
