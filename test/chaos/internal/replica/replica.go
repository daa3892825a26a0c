//go:build unix

// Package replica is the child process of the chaos test: one queue, with a sink
// and a store that fail as a plan says. It reports what happens on standard output.
package replica

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/go-logr/logr/funcr"

	"github.com/lastcall-k8s/lastcall/flush"
)

const (
	// PlanVar is the variable that holds a child's [Plan], as JSON.
	PlanVar = "CHAOS_PLAN"
	// QueueName is the name of every replica's queue.
	QueueName = "Team/alerts ☎"
)

// Location says where a store is: in a folder, or else in a namespace.
type Location struct {
	Dir, Namespace string
	Kubeconfig     []byte
}

// Plan is what one replica is to do and to suffer.
type Plan struct {
	Store Location
	Name  string
	Seed  uint64

	Send      int  // messages of its own
	Sync      bool // it calls Sync after each
	SyncAfter time.Duration
	Poison    int // if not 0, a sink without TakesPoison answers this status to its tenth message

	SinkTakes   int // messages before the outage; negative for no outage
	Outage      Outage
	TakesPoison bool

	SlowStore   bool    // a call takes 70 to 300 ms
	RefusalRate float64 // of calls that fail and have no effect
	LossRate    float64 // of calls that have their effect, and then fail

	KillAfter string // the kind of an event and its number, such as "put 2"
}

// Event is one line of a replica's output. It is written before the queue learns
// of it, so a SIGKILL cannot hide what has happened.
type Event struct {
	Kind   string
	Items  []flush.Item[string] `json:",omitempty"`
	Key    string               `json:",omitempty"`
	Stats  flush.Stats          `json:",omitzero"`
	Failed bool                 `json:",omitempty"`
}

// Replica is the state that a child's sink and store share.
type Replica struct {
	Plan

	mu     sync.Mutex
	rng    *rand.Rand
	counts map[string]int // of events, by kind
}

// New reads the plan from [PlanVar].
func New() *Replica {
	r := &Replica{counts: map[string]int{}}
	check(json.Unmarshal([]byte(os.Getenv(PlanVar)), &r.Plan))
	r.rng = rand.New(rand.NewPCG(r.Seed, 0))
	return r
}

// Run runs a queue with these options until SIGTERM.
func (r *Replica) Run(opts flush.QueueOptions) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	store := &store{Replica: r, inner: opts.Store}
	opts.Store, opts.Capacity, opts.Logger = store, 80, funcr.New(r.log, funcr.Options{})
	q, err := flush.NewQueue(QueueName, &sink{Replica: r, takes: r.SinkTakes}, opts)
	check(err)
	r.send(q)
	r.report(Event{Kind: "ready"})

	start := q.Start
	if r.KillAfter != "" { // a hook keeps the shutdown open until the event has come
		start = flush.NewRunnable("doomed", flush.ShutdownFunc(func(ctx context.Context) error {
			err := q.OnShutdown(ctx)
			<-ctx.Done()
			return err
		})).Start
	}
	err = start(ctx)
	if store.writing.Load() > 0 {
		r.report(Event{Kind: "cut off"})
	}
	r.report(Event{Kind: "exit", Stats: q.Stats(), Failed: err != nil})
}

func (r *Replica) send(q *flush.Queue[string]) {
	for i := range r.Send {
		value, before := fmt.Sprintf("%s/%d", r.Name, i), time.Now()
		if i == 9 && r.Poison != 0 {
			value += fmt.Sprint(PoisonMark, r.Poison)
		}
		// It is reported first, since the queue may get the replica killed at once.
		r.report(Event{Kind: "sending", Items: []flush.Item[string]{{Value: value, Time: before}}})
		if q.Send(value) != nil {
			continue
		}
		r.report(Event{Kind: "sent", Items: []flush.Item[string]{{Value: value, Time: time.Now()}}})
		if r.Sync && q.Sync(context.Background()) == nil {
			r.report(Event{Kind: "synced"})
		}
	}
}

func (r *Replica) log(_, line string) {
	fmt.Fprintln(os.Stderr, line)
	// Only a replica in a silent outage has a grace period that may be too short.
	if r.Outage == Silent && strings.Contains(line, "not tidied in time") {
		r.report(Event{Kind: "cut off"})
	}
}

func (r *Replica) report(e Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	check(json.NewEncoder(os.Stdout).Encode(e))
	r.counts[e.Kind]++
	if r.KillAfter == fmt.Sprint(e.Kind, " ", r.counts[e.Kind]) {
		check(syscall.Kill(os.Getpid(), syscall.SIGKILL))
		time.Sleep(time.Hour)
	}
}

func (r *Replica) roll() float64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.rng.Float64()
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
