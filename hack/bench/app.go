package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const specVar = "BENCH_SUBJECT"

// spec describes the application that a child process runs.
type spec struct {
	Subject    subject
	Dir        string // holds kubeconfig, tls.crt and tls.key
	Name       string // of the run: its namespace, and its lease
	Port       int    // 0 for no server
	Request    time.Duration
	Marked     bool // each request is marked, and sends a message as it ends
	DrainDelay time.Duration
	Hooks      int
	Hook       time.Duration // how long each takes, whatever its context says
	Grace      time.Duration
	Events     int
	Leader     bool
}

// ceiling is lastcall's for this grace period. The peers are given the same.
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
)

func (m mark) now() { fmt.Println(m, time.Now().UnixNano()) }

// app is the part of the program that is the same under every subject.
type app struct {
	spec
	send         func(string) error
	begun, ended atomic.Int64
}

func runSubject() error {
	var a app
	if err := json.Unmarshal([]byte(os.Getenv(specVar)), &a.spec); err != nil {
		return err
	}
	return [...]func(*app) error{lastcall: onLastcall, stock: onStock, uberFx: onFx, oklogRun: onRun}[a.Subject](&a)
}

// ServeHTTP ignores the request's context, which the stock server cancels.
func (a *app) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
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
