//go:build unix

package chaos

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

const patience = 90 * time.Second

// fleet is the replicas that share one store, past and present.
type fleet struct {
	t     *testing.T
	at    location
	store flush.Store

	mu        sync.Mutex
	processes []*process
}

type process struct {
	plan   plan
	cmd    *exec.Cmd
	stderr bytes.Buffer
	ended  chan struct{}

	mu     sync.Mutex
	events []event
}

func newFleet(t *testing.T, at location) *fleet {
	f := &fleet{t: t, at: at, store: at.open(nil)}
	t.Cleanup(func() {
		for _, p := range f.processes {
			<-p.ended // the end of the test's context kills it
			if t.Failed() {
				var kinds []string
				for _, e := range p.events {
					kinds = append(kinds, e.Kind)
				}
				p.plan.Store = location{}
				t.Logf("%+v: %v\n%s\n%s", p.plan, p.cmd.ProcessState, strings.Join(slices.Compact(kinds), ", "), &p.stderr)
			}
		}
	})
	return f
}

func (f *fleet) start(plan plan) *process {
	f.mu.Lock()
	defer f.mu.Unlock()
	plan.Store, plan.Name = f.at, fmt.Sprint("replica-", len(f.processes))
	grace := "60"
	if plan.Silent {
		grace = "1"
	}
	p := &process{plan: plan, cmd: exec.CommandContext(f.t.Context(), os.Args[0]), ended: make(chan struct{})}
	p.cmd.Env = append(os.Environ(), planVar+"="+string(expect.Must(json.Marshal(plan))),
		"LASTCALL_GRACE_PERIOD="+grace, "GORACE=atexit_sleep_ms=0 halt_on_error=1")
	p.cmd.Stderr = &p.stderr
	lines := json.NewDecoder(expect.Must(p.cmd.StdoutPipe()))
	check(p.cmd.Start())
	f.processes = append(f.processes, p)
	go func() {
		defer close(p.ended)
		for {
			var e event
			if lines.Decode(&e) != nil {
				_ = p.cmd.Wait() // audit reads the state
				return
			}
			p.mu.Lock()
			p.events = append(p.events, e)
			p.mu.Unlock()
		}
	}()
	return p
}

func (p *process) all(kinds ...string) []event {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.events), func(e event) bool { return !slices.Contains(kinds, e.Kind) })
}

// await reports whether ok came true before the process ended or time ran out.
func (p *process) await(limit time.Duration, ok func() bool) bool {
	timeout := time.After(limit)
	for !ok() {
		select {
		case <-p.ended:
			return ok()
		case <-timeout:
			return false
		case <-time.After(5 * time.Millisecond):
		}
	}
	return true
}

// reaches waits for an event, or for the end of a process that is killed before it.
func (p *process) reaches(kind string) {
	p.await(patience, func() bool { return len(p.all(kind)) > 0 })
}

func (p *process) killed() bool {
	return p.cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL
}

// stop sends a signal, if it is not 0, and waits for the end.
func (f *fleet) stop(p *process, signal syscall.Signal) {
	p.reaches("ready") // until then SIGTERM has no handler
	_ = p.cmd.Process.Signal(signal)
	select {
	case <-p.ended:
	case <-time.After(patience):
		f.t.Errorf("%s is still running", p.plan.Name)
		_ = p.cmd.Process.Signal(syscall.SIGQUIT)
		<-p.ended
	}
	if p.killed() || len(p.all("error")) > 0 {
		f.expireClaims(p)
	}
}

// expireClaims does at once what 30 s would do to a dead process's claims,
// whose keys are ORDER-NONCE-EXPIRY.
func (f *fleet) expireClaims(dead *process) {
	ctx := f.t.Context()
	for _, key := range expect.Must(f.store.List(ctx, queueName)) {
		parts := strings.Split(key, "-")
		if len(parts) != 3 || !slices.ContainsFunc(dead.all("key"), func(e event) bool { return e.Key == key }) {
			continue
		}
		if blob, err := f.store.Get(ctx, queueName, key); err == nil {
			check(f.store.Put(ctx, queueName, parts[0]+"-"+parts[1]+"-1", blob))
			_ = f.store.Delete(ctx, queueName, key) // it may have expired meanwhile, and been taken
		}
	}
}

// park has a replica park messages of its own.
func (f *fleet) park(count int) {
	p := f.start(plan{Send: count})
	p.reaches("outage")
	f.stop(p, syscall.SIGTERM)
	if exit := p.all("exit"); len(exit) != 1 || exit[0].Stats.Parked < int64(count) {
		f.t.Errorf("%s was to park %d messages: %+v", p.plan.Name, count, exit)
	}
}

// drain has healthy replicas compete until the store is empty.
func (f *fleet) drain(replicas int) {
	var running []*process
	for range replicas {
		running = append(running, f.start(plan{SinkTakes: -1}))
	}
	empty := func() bool {
		time.Sleep(50 * time.Millisecond)
		// A folder's listing can miss a blob that moves while it is read.
		return len(expect.Must(f.store.List(f.t.Context(), queueName)))+len(expect.Must(f.store.List(f.t.Context(), queueName))) == 0
	}
	if !running[0].await(patience, empty) {
		f.t.Error("the store does not empty")
	}
	for _, p := range running {
		f.stop(p, syscall.SIGTERM)
	}
}
