package manager

import (
	"context"
	"time"

	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// stockStopTimeout bounds the stock manager's own stop, in which a silent
// connection to the probe port could otherwise cost 5 s.
const stockStopTimeout = time.Second

// stockOptions takes from the stock manager the jobs that Manager does itself.
func (m *Manager) stockOptions(opts ctrl.Options) ctrl.Options {
	opts.LeaderElection, opts.LeaderElectionConfig = false, nil
	opts.GracefulShutdownTimeout = new(stockStopTimeout)
	opts.BaseContext = func() context.Context { return context.WithoutCancel(m.base) }

	newCache, newClient := opts.NewCache, opts.NewClient
	if newCache == nil {
		newCache = cache.New
	}
	if newClient == nil {
		newClient = client.New
	}
	opts.NewCache = func(cfg *rest.Config, o cache.Options) (_ cache.Cache, err error) {
		m.cache, err = newCache(cfg, o)
		return unawaitedCache{m.cache}, err
	}
	opts.NewClient = func(cfg *rest.Config, o client.Options) (client.Client, error) {
		if wrapped, ok := o.Cache.Reader.(unawaitedCache); ok {
			o.Cache.Reader = wrapped.Cache
		}
		return newClient(cfg, o)
	}
	return opts
}

// unawaitedCache is the cache as the stock manager, and nobody else, sees it.
// That manager's wait for a sync cannot be cancelled: it spins for ever. So it
// does not wait, and Manager does.
type unawaitedCache struct{ cache.Cache }

func (unawaitedCache) WaitForCacheSync(context.Context) bool { return true }

// runStock runs the stock manager until ctx ends. It gets the values of the signal's
// context, which it passes on to the health checks.
func (m *Manager) runStock(ctx, signal context.Context) error {
	stockCtx, cancel := context.WithCancel(context.WithoutCancel(signal))
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	err := m.stock.Start(stockCtx)
	if err != nil && ctx.Err() != nil {
		m.log.Info("The cache, probes or metrics did not stop in time", "cause", err.Error())
		return nil // Everything that could lose something has ended already.
	}
	return err
}
