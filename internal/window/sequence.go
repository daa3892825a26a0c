package window

import "context"

// Run calls start, which launches the tasks and must not block. It runs the
// shutdown when signal ends or something fails. It is called once.
//
//	             signal         delay ends     drained      hooks ended   flushed        ceiling  SIGKILL
//	readiness    | fails ....................................................................|        |
//	servers      | accept, retire ==| finish ====>|                                          |
//	runnables    | cancelled, awaited ===========>|   the lease goes when leader work ends   |
//	flush.Go     | live, awaited ================>|                                          |
//	hooks        | run =======================================>|                             |
//	AfterDrain   |                                | run ======>|                             |
//	queues       | deliver, accept, save to the store =========| close ====>|                |
//	AfterFlush   |                                                          | run ==>|       |
//	caches, clients, probes, metrics: live until all of the above have ended         | stop  |
//
// Every wait below gives up a moment after the ceiling or an abort, so Run always
// reaches its end.
func (w *Window) Run(signal context.Context, start func()) Result {
	w.signal.Store(&signal)
	process.enter(w)
	w.onPhase(Running)
	start()
	defer context.AfterFunc(signal, w.noticeSignal)() // The signal may also follow a failure.

	// The signal, or a failure. Readiness fails from here on, through IsStopping.
	cause := w.awaitOpening(signal)
	w.setAlarms()
	w.startHooks()
	w.endWork(cause) // Runnables are cancelled, and servers retire their connections.
	process.hurry(w)
	w.onPhase(Draining)
	LogUntil(w.work, func() { w.logOpening(cause) })

	// The drain delay ends. It is not waited for if there is no server.
	w.roster.await(w.drainDelayPassed.ch, servers)
	w.delayOver.fire()

	// Drained: requests, runnables and the goroutines that they started have ended.
	if w.await(servers, goroutines) {
		w.requestsDrained.fire()
	}
	if w.await(runnables, goroutines) {
		w.drained.fire() // AfterDrain hooks run.
	}

	// Hooks have ended, so nothing is left that could send to a queue.
	w.stopWaitingForSignal()
	w.await(hooks, goroutines)

	// Flushed: the queues have delivered or parked the rest, and have closed.
	w.onPhase(Flushing)
	queues := w.closeQueues(beforeLastHooks)
	w.flushed.fire() // AfterFlush hooks run.
	w.await(lastHooks, hooks, goroutines)

	// The manager's own Events are written until here, since anything may record one.
	queues = append(queues, w.closeQueues(afterLastHooks)...)

	// Caches, clients, probes and metrics stop last.
	w.stopSupport()
	w.await(support, goroutines)

	forgotten := w.leaveProcess()
	result := w.end(append(accountsOf(queues), forgotten...))
	w.onPhase(Stopped)
	return result
}

// await waits until the stages are empty, and reports whether they are. It gives
// up a moment after the window has been cut.
func (w *Window) await(stages ...stage) bool { return w.roster.await(w.waitingOver.ch, stages...) }
