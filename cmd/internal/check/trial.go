//go:build linux || darwin

package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lastcall-k8s/lastcall/internal/setting"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
)

const (
	// warmUp is the least time for which traffic runs before the receiver becomes slow.
	warmUp = time.Second
	// signalMargin keeps a signal that is due at the end of the lag from racing the
	// last request. A kubelet is no quicker.
	signalMargin = 25 * time.Millisecond
	// lastBreath is the time that a process gets to finish exiting.
	lastBreath = 200 * time.Millisecond
	// trafficPatience limits the wait for requests to fail when the program is gone.
	trafficPatience = 5 * time.Second
)

// observations are all that a trial saw.
type observations struct {
	deletion, signal time.Time
	exit             exit
	killed           bool
	inUse            bool // Requests still came when it was killed, though the endpoint had been removed.
	orphans          []process
	traffic          counts
	delivery         delivery
	report           report
	isGo             bool
	output           []string
}

// trial is one start and stop of the program.
type trial struct {
	opts     options
	progress *progress
	program  *program
	traffic  *traffic
	nearStop atomic.Bool // It is set slowLead before the deletion.
	seen     observations
}

// observe runs a trial, and leaves no process behind. An error means that the program
// was not tested.
func observe(interrupt context.Context, opts options, progress *progress) (observations, error) {
	defer progress.stop()
	ctx, giveUp := context.WithCancelCause(interrupt)
	defer giveUp(nil)
	ids := newIDs(opts.receiver != "")
	t := &trial{opts: opts, progress: progress, traffic: &traffic{opts: opts, ids: ids, giveUp: giveUp}}

	if address, taken := answering(ctx, opts); taken {
		return t.seen, fmt.Errorf("another process already listens on %s. End it, or use another port", address)
	}
	if opts.receiver != "" {
		stop, err := receiver{ids, func() bool { return t.nearStop.Load() && t.traffic.flowing() }}.listen(opts.receiver)
		if err != nil {
			return t.seen, err
		}
		defer stop() //nolint:errcheck // The process is about to exit.
	}
	dir, err := os.MkdirTemp("", "lastcall-check-")
	if err != nil {
		return t.seen, err
	}
	defer os.RemoveAll(dir)
	file := reportFileAt(cmp.Or(setting.Env(reportVar), filepath.Join(dir, "report.json")))
	if t.program, err = startProgram(opts.command, clusterEnv(opts, file.path)); err != nil {
		return t.seen, err
	}

	err = t.run(ctx)
	if err = cmp.Or(context.Cause(ctx), err); interrupt.Err() != nil {
		err = errors.New("it was interrupted")
	} else if err != nil && t.seen.signal.IsZero() {
		err = cmp.Or(t.earlyExit(), err)
	}
	output, closeErr := t.program.close()
	t.seen.output, t.seen.delivery, t.seen.report = output, ids.delivery(), file.read()
	t.seen.isGo = t.program.isGo || t.seen.report.Version > 0
	if err == nil && opts.receiver != "" && t.seen.delivery.accepted == 0 {
		err = errors.New("no request with an {id} got a 2xx, so the receiver had nothing to wait for")
	}
	return t.seen, errors.Join(err, closeErr)
}

// run is the order of events:
//
//	start ─ ready ─ traffic ─ deletion ┬ pre-stop ─ signal ─ exit, or SIGKILL at the grace period
//	                                   └ lag ─ the endpoint is removed ─ the last client leaves
func (t *trial) run(ctx context.Context) error {
	// Until the signal, an exit ends every wait.
	undisturbed, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		<-t.program.exited
		cancel(errors.New("the program has exited"))
	}()
	starting, started := context.WithTimeout(undisturbed, t.opts.startTimeout)
	defer started()
	if err := t.awaitReady(starting); err != nil {
		return err
	}

	trafficCtx, stopTraffic := context.WithCancelCause(ctx)
	trafficEnded := make(chan struct{})
	t.traffic.tally = newTally()
	go func() {
		defer close(trafficEnded)
		t.traffic.run(trafficCtx)
	}()
	defer func() {
		stopTraffic(nil)
		<-trafficEnded
		t.seen.traffic = t.traffic.tally.counts
	}()

	if err := t.warmUp(undisturbed); err != nil {
		return err
	}
	if err := t.deleteAndSignal(undisturbed); err != nil {
		return err
	}
	if err := t.awaitExit(ctx); err != nil {
		return err
	}
	if err := t.confirmSilence(ctx); err != nil {
		return err
	}
	if len(t.opts.targets) > 0 {
		t.progress.show("Waiting for the last requests")
	}
	select {
	case <-trafficEnded: // This follows the end of ctx too.
	case <-time.After(max(time.Until(t.seen.deletion.Add(t.opts.lag)), 0) + trafficPatience):
		stopTraffic(errOverdue)
	}
	return nil
}

// warmUp lets traffic run undisturbed, until each URL has answered.
func (t *trial) warmUp(ctx context.Context) error {
	if len(t.opts.targets) == 0 {
		t.progress.show("Letting the program run, with no traffic")
	} else {
		t.progress.show("Sending %v requests a second, undisturbed", t.opts.rate*float64(len(t.opts.targets)))
	}
	if err := sleep.For(ctx, warmUp); err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, t.opts.startTimeout)
	defer cancel()
	for _, to := range t.opts.targets {
		if !poll(limited, func() bool { return t.traffic.tally.hasPassed(to.name) }) {
			return fmt.Errorf("no request to %s got a whole answer within %v", to.name, t.opts.startTimeout)
		}
	}
	t.nearStop.Store(true)
	return sleep.For(ctx, slowLead)
}

func (t *trial) deleteAndSignal(ctx context.Context) error {
	t.seen.deletion = time.Now()
	t.traffic.removal.Store(new(t.seen.deletion.Add(t.opts.lag)))
	wait := t.opts.preStop
	if wait > 0 {
		t.progress.show("The Pod is deleted. Waiting for the preStop sleep of %v", wait)
	}
	if wait >= t.opts.lag {
		wait = max(wait, t.opts.lag+signalMargin)
	}
	if err := sleep.For(ctx, wait); err != nil {
		return err
	}
	t.traffic.signalled.Store(true)
	now := time.Now()
	if err := t.program.first.Signal(t.opts.signal); err != nil {
		return fmt.Errorf("it cannot send the signal: %w", err)
	}
	t.seen.signal = now
	return nil
}

// awaitExit ends with SIGKILL for all that is left, as the end of a container does.
func (t *trial) awaitExit(ctx context.Context) (err error) {
	left := t.opts.gracePeriod - t.opts.preStop
	t.progress.show("Sent %s. Waiting up to %v for the exit", unix.SignalName(t.opts.signal), left)
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-t.program.exited:
		time.Sleep(lastBreath)
		t.seen.orphans, err = t.program.family.survivors()
	case <-time.After(time.Until(t.seen.signal.Add(left))):
		t.seen.killed = !t.program.hasExited()
		t.seen.inUse = t.traffic.lingering()
	}
	err = errors.Join(err, t.program.kill())
	t.seen.exit = t.program.exit
	return err
}

// earlyExit returns an error if the program has ended by itself. That is the cause of
// whatever else went wrong, and may show a moment after it.
func (t *trial) earlyExit() error {
	select {
	case <-t.program.exited:
		return fmt.Errorf("the program stopped before it was sent the signal (%v). It must stay in the foreground", t.program.exit)
	case <-time.After(lastBreath):
		return nil
	}
}
