//go:build unix

package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/go-logr/logr/funcr"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/dirstore"
	"github.com/lastcall-k8s/lastcall/flush/secretstore"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

const (
	planVar   = "CHAOS_PLAN"
	queueName = "Team/alerts ☎"
)

// location says where a store is: in a folder, or else in a namespace.
type location struct {
	Dir, Namespace string
	Kubeconfig     []byte
}

// plan is what one replica, a child process, is to do and to suffer.
type plan struct {
	Store     location
	Name      string
	Seed      uint64
	Send      int     // messages of its own
	SinkTakes int     // messages before the outage; negative for no outage
	Silent    bool    // the outage names no time, so the queue tries until it must park
	ErrorRate float64 // of calls to the store
	KillAfter string  // a step and its number, such as "put 2"
}

// event is one line of a replica's output. It is written before the queue
// learns of it, so a SIGKILL cannot hide what has happened.
type event struct {
	Kind   string
	Items  []flush.Item[string] `json:",omitempty"`
	Key    string               `json:",omitempty"`
	Stats  flush.Stats          `json:",omitzero"`
	Failed bool                 `json:",omitempty"`
}

// replica is the sink and the store of a child's queue.
type replica struct {
	plan
	store   flush.Store
	writing atomic.Int32

	mu    sync.Mutex
	rng   *rand.Rand
	steps map[string]int
}

func runReplica(encodedPlan string) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	r := &replica{steps: map[string]int{}}
	check(json.Unmarshal([]byte(encodedPlan), &r.plan))
	r.rng = rand.New(rand.NewPCG(r.Seed, 0))
	r.store = r.Store.open(func(next http.RoundTripper) http.RoundTripper { return flakyProxy{r, next} })

	log := funcr.New(func(_, line string) { fmt.Fprintln(os.Stderr, line) }, funcr.Options{})
	q := expect.Must(flush.NewQueue(queueName, r, flush.QueueOptions{Store: r, Capacity: 40, Logger: log}))
	for i := range r.Send {
		value, before := fmt.Sprintf("%s/%d", r.Name, i), time.Now()
		if q.Send(value) == nil {
			r.report(event{Kind: "sent", Items: []flush.Item[string]{{Value: value, Time: before}, {Value: value, Time: time.Now()}}})
		}
	}
	r.report(event{Kind: "ready"})
	start := q.Start
	if r.KillAfter != "" { // a hook keeps the shutdown open until the step has come
		start = flush.NewRunnable("doomed", flush.ShutdownFunc(func(ctx context.Context) error {
			err := q.OnShutdown(ctx)
			<-ctx.Done()
			return err
		})).Start
	}
	err := start(ctx)
	if r.writing.Load() > 0 { // the store was too slow for the shutdown
		r.report(event{Kind: "error"})
	}
	r.report(event{Kind: "exit", Stats: q.Stats(), Failed: err != nil})
}

func (l location) open(wrap func(http.RoundTripper) http.RoundTripper) flush.Store {
	if l.Dir != "" {
		return expect.Must(dirstore.New(l.Dir))
	}
	cfg := expect.Must(clientcmd.RESTConfigFromKubeConfig(l.Kubeconfig))
	cfg.Wrap(wrap)
	return expect.Must(secretstore.New(cfg, secretstore.Options{Namespace: l.Namespace}))
}

func (r *replica) report(e event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	check(json.NewEncoder(os.Stdout).Encode(e))
	r.steps[e.Kind]++
	if r.KillAfter == fmt.Sprint(e.Kind, " ", r.steps[e.Kind]) {
		check(syscall.Kill(os.Getpid(), syscall.SIGKILL))
		time.Sleep(time.Hour)
	}
}

// Deliver takes up to five messages a call.
func (r *replica) Deliver(_ context.Context, batch []flush.Item[string]) (int, error) {
	r.report(event{Kind: "offer", Items: batch})
	r.mu.Lock()
	n := min(len(batch), 5)
	if r.SinkTakes >= 0 {
		n = min(n, r.SinkTakes)
		r.SinkTakes -= n
	}
	r.mu.Unlock()
	switch {
	case n > 0:
		r.report(event{Kind: "deliver", Items: batch[:n]})
		return n, nil
	case r.Silent:
		return 0, errors.New("outage")
	}
	r.report(event{Kind: "outage"})
	return 0, flush.RetryAfter(errors.New("outage"), time.Hour)
}

var errInjected = errors.New("injected fault")

// unreliably runs call, but at the plan's rate fails instead, or as well.
func (r *replica) unreliably(call func() error) error {
	r.mu.Lock()
	roll := r.rng.Float64()
	r.mu.Unlock()
	if roll >= r.ErrorRate {
		return call()
	}
	if roll < r.ErrorRate/2 {
		_ = call()
	}
	return errInjected
}

// flakyProxy puts the faults beneath secretstore, which must read them rightly.
type flakyProxy struct {
	replica *replica
	next    http.RoundTripper
}

func (p flakyProxy) RoundTrip(req *http.Request) (resp *http.Response, err error) {
	err = p.replica.unreliably(func() error {
		resp, err = p.next.RoundTrip(req) //nolint:bodyclose // it is returned, or closed below
		return err
	})
	if !errors.Is(err, errInjected) {
		return resp, err
	}
	if resp != nil {
		resp.Body.Close()
	}
	return &http.Response{
		StatusCode: http.StatusServiceUnavailable,
		Header:     http.Header{"Retry-After": {"0"}, "Content-Type": {"text/plain"}},
		Body:       io.NopCloser(strings.NewReader(errInjected.Error())),
	}, nil
}

// step makes one call to the store and reports it.
func (r *replica) step(kind string, blob *[]byte, call func() error) (err error) {
	if kind == "put" || kind == "delete" {
		r.writing.Add(1)
		defer r.writing.Add(-1)
	}
	if r.Store.Dir != "" {
		err = r.unreliably(call)
	} else {
		err = call()
	}
	switch {
	case err == nil:
		var stored struct{ Messages []flush.Item[string] }
		if blob != nil {
			check(json.Unmarshal(*blob, &stored))
		}
		r.report(event{Kind: kind, Items: stored.Messages})
	case errors.Is(err, flush.ErrNotFound):
		r.report(event{Kind: "lost race"})
	case kind == "put" || kind == "delete":
		r.report(event{Kind: "error"})
	}
	return err
}

func (r *replica) Put(ctx context.Context, queue, key string, blob []byte) error {
	r.report(event{Kind: "key", Key: key})
	return r.step("put", &blob, func() error { return r.store.Put(ctx, queue, key, blob) })
}

func (r *replica) List(ctx context.Context, queue string) (keys []string, err error) {
	err = r.step("list", nil, func() error {
		keys, err = r.store.List(ctx, queue)
		return err
	})
	return keys, err
}

func (r *replica) Get(ctx context.Context, queue, key string) (blob []byte, err error) {
	err = r.step("get", &blob, func() error {
		blob, err = r.store.Get(ctx, queue, key)
		return err
	})
	return blob, err
}

func (r *replica) Delete(ctx context.Context, queue, key string) error {
	return r.step("delete", nil, func() error { return r.store.Delete(ctx, queue, key) })
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
