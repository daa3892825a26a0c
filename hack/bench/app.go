package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

const specVar = "BENCH_SUBJECT"

// spec describes the application that a child process runs.
type spec struct {
	Subject    subject
	Dir        string // holds kubeconfig, tls.crt and tls.key
	Name       string // of the run: its namespace, and its lease
	Port       int    // 0 for no server
	Request    time.Duration
	Marked     bool          // each request is marked, and sends a message as it ends
	Receiver   string        // a URL: each request is answered with 202, and then posted there
	DrainDelay time.Duration // lastcall's, and the preStop sleep of a careful peer
	Hooks      int
	Hook       time.Duration // how long each takes, whatever its context says
	Grace      time.Duration
	Events     int
	Leader     bool // it takes part in an election, and runs a controller
	Warmup     bool // the controller fills its cache before it leads
}

// ceiling is lastcall's for this grace period. A careful peer is given the same.
func (s spec) ceiling() time.Duration { return s.Grace - min(time.Second, s.Grace/4) }

// A mark is a line of a child's output: what happened, and when by the wall clock.
type mark string

const (
	ready        mark = "ready"
	requestBegan mark = "request-began"
	requestEnded mark = "request-ended"
	delivered    mark = "delivered"
	hooksBegan   mark = "hooks-began" // the last of them
	hooksEnded   mark = "hooks-ended"
	reconciled   mark = "reconciled"
)

func (m mark) now() { fmt.Println(m, time.Now().UnixNano()) }

// app is the part of the program that is the same under every subject.
type app struct {
	spec
	send          func(string) error
	begun, ended  atomic.Int64
	notifications sync.WaitGroup // only a careful peer uses it
}

func runSubject() error {
	var a app
	if err := json.Unmarshal([]byte(os.Getenv(specVar)), &a.spec); err != nil {
		return err
	}
	run := [...]func(*app) error{onLastcall: runLastcall, onStock: runStock, onFx: runFx, onOklog: runOklog}[a.Subject.Library]
	if !a.Subject.Careful {
		return run(&a)
	}
	defer a.notifications.Wait()
	await := a.cleanUpAtSignal()
	return errors.Join(run(&a), await())
}

// libraryHooks is how many cleanups the library runs.
func (a *app) libraryHooks() int {
	if a.Subject.Careful {
		return 0
	}
	return a.Hooks
}

// cleanUpAtSignal is what a careful engineer writes by hand: each cleanup starts
// in a goroutine at the signal, and main waits for them until the ceiling.
func (a *app) cleanUpAtSignal() (await func() error) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM)
	result := make(chan error, 2)
	go func() {
		<-signals
		time.AfterFunc(a.ceiling(), func() { result <- errors.New("the cleanup timed out") })
		var cleanups errgroup.Group
		for range a.Hooks {
			cleanups.Go(func() error { return a.cleanUp(context.Background()) })
		}
		result <- cleanups.Wait()
	}()
	return func() error { return <-result }
}

// ServeHTTP ignores the request's context, which the stock server cancels.
func (a *app) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	if a.Receiver != "" {
		a.acceptAndNotify(w)
		return
	}
	if a.Marked {
		requestBegan.now()
	}
	time.Sleep(a.Request)
	if a.Marked {
		requestEnded.now()
		_ = a.send("order placed") // a refusal shows as a loss
	}
	_, _ = io.WriteString(w, "ok")
}

func (a *app) cleanUp(context.Context) error {
	if a.begun.Add(1) == int64(a.Hooks) {
		hooksBegan.now()
	}
	time.Sleep(a.Hook)
	if a.ended.Add(1) == int64(a.Hooks) {
		hooksEnded.now()
	}
	return nil
}

// deliver stands for a call to a service nearby.
func deliver() {
	time.Sleep(time.Millisecond)
	delivered.now()
}

// openOutbox gives a peer, which has no queue, a channel and a worker. It returns
// the function that delivers the rest.
func (a *app) openOutbox() (flush func()) {
	messages := make(chan string, 10_000)
	a.send = func(message string) error {
		messages <- message
		return nil
	}
	var worker sync.WaitGroup
	worker.Go(func() {
		for range messages {
			deliver()
		}
	})
	return func() {
		close(messages)
		worker.Wait()
	}
}
