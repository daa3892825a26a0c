package manager

import (
	"flag"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/setting"
)

// Options configures the shutdown. The zero value is ready.
type Options struct {
	// GracePeriod is the time between SIGTERM and SIGKILL. The smallest of
	// this, LASTCALL_GRACE_PERIOD and what the process's own Pod says is used;
	// with none known, 10 s. The ceiling lies 1 s below it, or a quarter of it
	// if that is less.
	GracePeriod time.Duration

	// DrainDelay is how long servers keep accepting after the signal, while the
	// Service drops the Pod. The default is LASTCALL_DRAIN_DELAY, else 5 s less
	// any preStop sleep in a cluster, and 0 elsewhere, and at most half the
	// ceiling. A delay that you set is kept if it leaves requests 2 s.
	DrainDelay *time.Duration

	// RunHooksOnFailure treats a failure as the signal, once listeners are bound
	// and caches synced. After a lost lease it does so only if the leader's work is
	// known to have ended in time.
	RunHooksOnFailure bool
}

// BindFlags adds --grace-period, --drain-delay and --run-hooks-on-failure.
func (o *Options) BindFlags(fs *flag.FlagSet) {
	fs.Func("grace-period", "The `time` between SIGTERM and SIGKILL, as 30 or 30s. "+
		"The smallest of this, "+budget.GracePeriodVar+" and the Pod's own is used; with none known, 10s.",
		func(text string) (err error) {
			o.GracePeriod, err = setting.Duration(text)
			return err
		})
	fs.Func("drain-delay", "The `time` for which servers keep accepting after SIGTERM. "+
		"Defaults to "+budget.DrainDelayVar+", else 5s in a cluster and 0 elsewhere.",
		func(text string) error {
			delay, err := setting.Duration(text)
			o.DrainDelay = &delay
			return err
		})
	fs.BoolVar(&o.RunHooksOnFailure, "run-hooks-on-failure", o.RunHooksOnFailure,
		"Run shutdown hooks also when a runnable fails or the lease is lost.")
}

// budget merges the options with the variables.
func (o *Options) budget(timeout *time.Duration) (budget.Budget, error) {
	b, err := budget.FromOptions(o.GracePeriod, o.DrainDelay)
	if timeout != nil {
		b.Timeout = *timeout
	}
	return b, err
}
