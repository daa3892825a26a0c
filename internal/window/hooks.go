package window

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/budget"
)

// hookSet is the hooks of a window. The window's lock guards it. cleanupOf is final
// once the window has opened, so a hook reads it without the lock.
type hookSet struct {
	parts     []*Part // These have a Hook or an OnFailure.
	cleanups  []*cleanup
	cleanupOf map[any]*cleanup // It has those whose state has an identity.
	launched  bool
	contexts  map[stage]scope
}

func newHookSet() hookSet {
	return hookSet{cleanupOf: map[any]*cleanup{}, contexts: map[stage]scope{}}
}

// cleanupFor returns nil unless the state is also a runnable.
func (h *hookSet) cleanupFor(state State) *cleanup {
	if len(h.cleanupOf) == 0 { // Most programs have none, and identity is slow.
		return nil
	}
	return h.cleanupOf[identity(state)]
}

// tasks returns the hooks that the signal starts. A runnable's cleanup gets one of
// its own only if the program has not given the runnable as a hook too.
func (h *hookSet) tasks() []Task {
	var tasks []Task
	given := map[*cleanup]bool{}
	for _, p := range h.parts {
		if p.Hook != nil {
			tasks = append(tasks, Task{Kind: Hook, Name: p.Name, Run: p.Hook})
			given[h.cleanupFor(p.innermost)] = true
		}
	}
	for _, c := range h.cleanups {
		if !given[c] {
			tasks = append(tasks, Task{Kind: Hook, Name: c.name, Run: c.run})
		}
	}
	return tasks
}

// hookContext returns the context of a stage's hooks, which has a deadline. The
// caller holds the lock.
func (w *Window) hookContext(s stage) context.Context {
	if err := w.untilCut[s].Err(); err != nil {
		return w.untilCut[s]
	}
	if _, ok := w.hooks.contexts[s]; !ok {
		base := newScope(context.WithoutCancel(w.untilCut[s]))
		ctx, release := context.WithDeadlineCause(base.Context, w.clock.read().cutOf(budget.Last), ErrCeilingExceeded)
		w.hooks.contexts[s] = scope{ctx, func(cause error) {
			base.end(cause)
			release()
		}}
	}
	return w.hooks.contexts[s].Context
}

// cancel ends the context of a stage's hooks, and returns when it has ended.
func (h *hookSet) cancel(s stage, cause error) {
	ctx, ok := h.contexts[s]
	if !ok {
		return
	}
	// At its deadline the context must end by its own timer, which may lag a little.
	// Only then does a hook see DeadlineExceeded.
	if deadline, _ := ctx.Deadline(); time.Now().Before(deadline) {
		ctx.end(cause)
	}
	<-ctx.Done()
}

// startHooks starts what the opening of the window calls for.
func (w *Window) startHooks(cause error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !isSignal(cause) {
		w.launchAlerts(cause)
	}
	if w.state == openedBySignal {
		w.launchHooks()
	}
}

// launchAlerts starts the functions given to flush.OnFailure. The caller holds the lock.
func (w *Window) launchAlerts(cause error) {
	records := w.roster.records()
	if i := slices.IndexFunc(records, func(t record) bool { return t.outcome == Failed && !t.excused && errors.Is(cause, t.err) }); i >= 0 {
		cause = records[i].blame() // It says who has failed.
	}
	for _, p := range w.hooks.parts {
		if p.OnFailure != nil {
			w.launch(w.hookContext(alerts), Task{Kind: Hook, Name: p.Name, Run: func(ctx context.Context) error {
				p.OnFailure(ctx, cause)
				return nil
			}}, alerts)
		}
	}
}

// launchHooks starts the hooks once. The caller holds the lock.
func (w *Window) launchHooks() {
	if w.hooks.launched || w.untilCut[hooks].Err() != nil {
		return
	}
	w.hooks.launched = true
	if !isClosed(w.cfg.Started) {
		w.logEarlyHooks()
	}
	for _, hook := range w.hooks.tasks() {
		w.launch(w.hookContext(hooks), hook, hooks)
	}
}

// logEarlyHooks names the hooks whose state may not have been loaded. The caller holds the lock.
func (w *Window) logEarlyHooks() {
	var names []string
	for _, p := range w.hooks.parts {
		if p.Hook != nil && w.hooks.cleanupFor(p.innermost) == nil {
			names = append(names, p.Name)
		}
	}
	if len(names) > 0 {
		w.log.Later().Info("Hooks run although the start has not finished", "hooks", names,
			"hint", "if a runnable loads what a hook saves, give one type both Start and OnShutdown")
	}
}

// awaitTurn waits in a hook until ready is closed. If the hook's time is up first,
// the error says why the hook never ran.
func awaitTurn(ctx context.Context, ready <-chan struct{}, why string) error {
	select {
	case <-ready:
	case <-ctx.Done():
	}
	if From(ctx).noticeCeiling(); ctx.Err() != nil {
		return fmt.Errorf("it never ran, because %s: %w", why, ctx.Err())
	}
	return nil
}

// Drained returns a channel that, in a hook, is closed once the window's drain has
// ended or been cut, and so have the requests of the windows that stop together
// with it. Outside a hook it is closed already.
func Drained(ctx context.Context) <-chan struct{} {
	from := originOf(ctx)
	if !from.inHook() {
		return closed()
	}
	w := from.window
	w.waitBehind(from.task, budget.Backends)
	return w.together(budget.Backends, w.drained, func(other *Window) event { return other.requestsDrained })
}

// AfterDrain cleans up the state when [Drained], or at once outside a hook.
func AfterDrain(ctx context.Context, state State) error {
	if originOf(ctx).inHook() {
		if err := awaitTurn(ctx, Drained(ctx), "the drain had not ended"); err != nil {
			return err
		}
	}
	return CleanUp(ctx, state)
}

// AfterFlush arranges for the state to be cleaned up after the queues have closed,
// under the name of the hook that ctx came from. Outside a hook it does so at once.
func AfterFlush(ctx context.Context, state State) error {
	from := originOf(ctx)
	if !from.inHook() || from.window.flushed.happened() {
		return CleanUp(ctx, state)
	}
	w := from.window
	// This is never given back, because queues cannot take more time once they have their plan.
	w.Revise(func(b *budget.Budget) { b.Waiting[budget.Hooks]++ })
	flushed := w.together(budget.Hooks, w.flushed, func(other *Window) event { return other.flushed })
	putOff(ctx, lastHooks, flushed, "the queues had not closed", func(ctx context.Context) error { return CleanUp(ctx, state) })
	return nil
}

// putOff goes on with the hook that ctx came from in a later stage, when ready is closed.
func putOff(ctx context.Context, s stage, ready <-chan struct{}, why string, f func(context.Context) error) {
	from := originOf(ctx)
	w := from.window
	w.roster.update(func() { from.task.putOff = true }) // The report needs the name only once.
	w.mu.Lock()
	defer w.mu.Unlock()
	w.launch(Outliving(ctx, w.hookContext(s)), Task{Kind: Hook, Name: from.task.Name, Run: func(ctx context.Context) error {
		if err := awaitTurn(ctx, ready, why); err != nil {
			return err
		}
		return f(ctx)
	}}, s)
}

// together returns a channel that is closed when own has happened, and so has the
// chosen event of each window that stops together with w. Those keep a reserve too.
func (w *Window) together(turn budget.Turn, own event, choose func(*Window) event) <-chan struct{} {
	relatives := w.holder.StoppingTogether()
	if len(relatives) == 0 {
		return own.ch
	}
	events := []event{own}
	for _, relative := range relatives {
		other := relative.(*Window)
		other.Revise(func(b *budget.Budget) { b.Waiting[turn]++ })
		events = append(events, choose(other))
	}
	all := make(chan struct{})
	go func() {
		for _, e := range events {
			select {
			case <-e.ch:
			case <-w.UntilCeiling().Done():
				return
			}
		}
		close(all)
	}()
	return all
}

// logStaleHooks names the hooks that may have saved state too early: requests ended
// after them, and they have left nothing to a queue.
func (w *Window) logStaleHooks(records []record) {
	var lastRequest time.Time
	for _, t := range records {
		if t.part == nil {
			continue
		}
		if server, ok := t.part.Server.(interface{ LastRequest() time.Time }); ok && server.LastRequest().After(lastRequest) {
			lastRequest = server.LastRequest()
		}
	}
	var names []string
	for _, t := range records {
		if t.stage == hooks && t.outcome == Finished && !t.holdsQueue && w.clock.read().openedAt.Add(t.duration).Before(lastRequest) {
			names = append(names, t.Name)
		}
	}
	if len(names) > 0 {
		w.log.Later().Info("Requests were served after these hooks had ended", "hooks", names,
			"hint", "if requests change the state that a hook saves, wrap it in flush.AfterDrain")
	}
}
