package window

import (
	"context"
	"sync"

	"github.com/lastcall-k8s/lastcall/internal/process"
)

// Run calls start, which launches the tasks and must not block. It runs the
// shutdown when signal ends or something fails. It is called once.
//
//	            signal       delay ends              drained   hooks ended  flushed     ceiling  SIGKILL
//	readiness   | fails .....................................................................|        |
//	runnables   | cancelled, awaited ====>|   the lease goes when leader work is known to have ended
//	servers     | accept, retire =| finish ===>|                                             |
//	goroutines  | awaited, declared or not ===>|                                             |
//	backends    | run =========================| stop ==>|                                   |
//	hooks       | run ===============================================>|                      |
//	AfterDrain  |                                        | run ======>|                      |
//	queues      | deliver, accept, save to the store =================| close ==>|           |
//	AfterFlush  |                                                                | run =>|   |
//	caches, clients, probes, metrics: live until all of the above have ended             |stop
//
// A turn that something waits behind is cut before the ceiling; package budget says
// when. Every wait below gives up a moment after its turn is cut, so Run always
// reaches its end.
func (w *Window) Run(signal context.Context, start func()) Result {
	w.signal.Store(&signal)
	w.holder.Enter()
	w.cfg.OnPhase(Running)
	if signal.Done() == nil {
		w.Log().Info("The context can never end, so SIGTERM will kill the process without a shutdown",
			"hint", "give Start or Run the context from manager.SetupSignalHandler or serve.Signal")
	}
	start()
	defer context.AfterFunc(signal, w.noticeSignal)() // The signal may also follow a failure.

	// The signal, or a failure. Readiness fails from here on, through IsStopping.
	cause := w.awaitOpening(signal)
	w.setAlarms()
	w.startHooks(cause)
	w.cancelAs(runnables, w.untilSignal, cause) // Servers retire their connections too.
	w.runnablesCancelled.fire()
	w.warnQueues()
	w.cfg.OnPhase(Draining)
	w.logOpening(cause)

	// The drain: runnables and requests end side by side, each with the goroutines that
	// they have started. The manager's webhook server listens until the runnables have ended.
	var front sync.WaitGroup
	front.Go(func() {
		w.drain(runnables)
		w.runnablesEnded.fire()
	})
	w.drain(servers)
	w.requestsDrained.fire()
	front.Wait()

	// Backends stop when nothing uses them any more.
	w.roster.await(runnables, servers)
	w.cancelAs(backends, w.untilBackendsStop, cause)
	w.drain(backends)
	w.drained.fire() // AfterDrain hooks run.

	// Hooks have ended, so nothing is left that could send to a queue.
	w.stopWaitingForSignal()
	w.drain(hooks)
	w.drain(alerts)
	w.roster.awaitUpTo(alerts)

	// Flushed: the queues have delivered or parked the rest, and have closed.
	w.cfg.OnPhase(Flushing)
	queues := w.newQueueCloser()
	queues.close(process.BeforeLastHooks)
	w.flushed.fire() // AfterFlush hooks run.
	w.roster.awaitUpTo(lastHooks)

	// The manager's own Events are written until here, since anything may record one.
	queues.close(process.AfterLastHooks)
	queues.leaveProcess()

	// Caches, clients, probes and metrics stop. A lease that could not go early goes last.
	w.stopCaches()
	w.roster.awaitUpTo(caches)
	w.onlyLeaseIsLeft.fire()
	w.roster.await(lease)

	return w.end(queues)
}

// drain waits for the tasks of a stage, and for the goroutines that they leave.
// Those may start further ones with flush.Go, which are waited for too.
func (w *Window) drain(s stage) {
	w.roster.await(s)
	w.awaitUndeclared(s)
	w.roster.await(s)
}
