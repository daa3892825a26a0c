//go:build unix

package chaos

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/dirstore"
	"github.com/lastcall-k8s/lastcall/flush/secretstore"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/test/chaos/internal/replica"
)

const patience = 3 * time.Minute

type (
	plan  = replica.Plan
	event = replica.Event
)

// fleet is the replicas that share one store, past and present.
type fleet struct {
	t     *testing.T
	at    replica.Location
	store flush.Store

	realExpiry bool // a dead replica's blobs come free only as time passes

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

func openStore(at replica.Location, wrap func(http.RoundTripper) http.RoundTripper) flush.Store {
	if at.Dir != "" {
		return expect.Must(dirstore.New(at.Dir))
	}
	cfg := expect.Must(clientcmd.RESTConfigFromKubeConfig(at.Kubeconfig))
	cfg.Wrap(wrap)
	return expect.Must(secretstore.New(cfg, secretstore.Options{Namespace: at.Namespace}))
}

func newFleet(t *testing.T, at replica.Location) *fleet {
	f := &fleet{t: t, at: at, store: openStore(at, nil)}
	t.Cleanup(func() {
		for _, p := range f.processes {
			<-p.ended // the end of the test's context kills it
			if t.Failed() {
				var kinds []string
				for _, e := range p.events {
					kinds = append(kinds, e.Kind)
				}
				p.plan.Store = replica.Location{}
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
	grace := "120"
	if plan.Outage == replica.Silent && plan.KillAfter == "" {
		grace = "1"
	}
	p := &process{plan: plan, cmd: exec.CommandContext(f.t.Context(), os.Args[0]), ended: make(chan struct{})}
	p.cmd.Env = append(os.Environ(), replica.PlanVar+"="+string(expect.Must(json.Marshal(plan))),
		"LASTCALL_GRACE_PERIOD="+grace, "GORACE=atexit_sleep_ms=0 halt_on_error=1")
	p.cmd.Stderr = &p.stderr
	lines := json.NewDecoder(expect.Must(p.cmd.StdoutPipe()))
	if err := p.cmd.Start(); err != nil {
		panic(err)
	}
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

// awaitEvent is reaches for an event that the test depends on.
func (f *fleet) awaitEvent(p *process, kind string) {
	if p.reaches(kind); len(p.all(kind)) == 0 {
		f.t.Errorf("%s never reported %q", p.plan.Name, kind)
	}
}

func (p *process) delivered(value string) bool {
	return slices.ContainsFunc(p.all("deliver"), func(e event) bool {
		return slices.ContainsFunc(e.Items, func(item flush.Item[string]) bool { return item.Value == value })
	})
}

// troubled tells whether the process may have left the store untidy.
func (p *process) troubled() bool { return p.killed() || len(p.all("error", "cut off")) > 0 }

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
	if p.troubled() && !f.realExpiry {
		f.expireKeys(p)
	}
}

// expireKeys does at once what half a minute would do to the keys of a dead
// process, whose third part is their expiry.
func (f *fleet) expireKeys(dead *process) {
	ctx := f.t.Context()
	for _, key := range expect.Must(f.store.List(ctx, replica.QueueName)) {
		parts := strings.Split(key, "-")
		if len(parts) != 3 || !slices.ContainsFunc(dead.all("key"), func(e event) bool { return e.Key == key }) {
			continue
		}
		if blob, err := f.store.Get(ctx, replica.QueueName, key); err == nil {
			if err := f.store.Put(ctx, replica.QueueName, parts[0]+"-"+parts[1]+"-1", blob); err != nil {
				f.t.Error(err)
			}
			_ = f.store.Delete(ctx, replica.QueueName, key) // it may have been taken meanwhile
		}
	}
}

// park has a replica park messages of its own.
func (f *fleet) park(plan plan) {
	p := f.start(plan)
	p.reaches("outage")
	f.stop(p, syscall.SIGTERM)
	if exit := p.all("exit"); len(exit) != 1 || exit[0].Stats.Parked < int64(plan.Send) {
		f.t.Errorf("%s was to park %d messages: %+v", p.plan.Name, plan.Send, exit)
	}
}

// drain has replicas with healthy sinks compete until the store is empty.
func (f *fleet) drain(plans ...plan) {
	var running []*process
	for _, plan := range plans {
		plan.SinkTakes = -1
		running = append(running, f.start(plan))
	}
	f.awaitEmptyStore(running[0])
	for _, p := range running {
		f.stop(p, syscall.SIGTERM)
	}
}

// awaitEmptyStore gives up if p ends.
func (f *fleet) awaitEmptyStore(p *process) {
	list := func() []string { return expect.Must(f.store.List(f.t.Context(), replica.QueueName)) }
	empty := func() bool {
		time.Sleep(100 * time.Millisecond)
		// A folder's listing can miss a blob that moves while it is read.
		return len(append(list(), list()...)) == 0
	}
	if !p.await(patience, empty) {
		f.t.Errorf("the store still holds %q", list())
	}
}
