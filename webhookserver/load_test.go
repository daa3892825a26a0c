package webhookserver_test

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

func TestNoKeptAliveConnectionBreaks(t *testing.T) {
	t.Setenv(window.DrainDelayVar, "1")
	inMemory(t, http1Only, func(t *testing.T, r *rig) {
		load := keepAlive(t, r.protocol, r.start().dial, 32)
		r.signal()
		if broken := load.wait(); broken > 0 {
			t.Errorf("%d requests broke", broken)
		}
		r.wantExit(time.Second)
	})
}

// load is clients that each POST back to back on one connection until it is
// retired or breaks, and then go to another replica.
type load struct {
	clients sync.WaitGroup
	broken  atomic.Int64
}

// keepAlive returns once every client is in its stride.
func keepAlive(t testing.TB, p protocol, dial dialFunc, clients int) *load {
	l, r := &load{}, &rig{protocol: p, t: t, dial: dial}
	wires := make([]*wire, clients)
	for i := range wires {
		wires[i] = r.wire()
	}
	var warm sync.WaitGroup
	for _, w := range wires {
		warm.Add(1)
		l.clients.Go(func() {
			inStride := sync.OnceFunc(warm.Done)
			defer inStride()
			defer w.Close()
			for sent := 1; ; sent++ {
				_, err := io.WriteString(w, requestStart+requestEnd)
				a := w.answer()
				if errors.Join(err, a.err) != nil || a.body != "slept" {
					l.broken.Add(1)
					return
				}
				if a.close {
					return
				}
				if sent == 5 {
					inStride()
				}
			}
		})
	}
	warm.Wait()
	return l
}

func (l *load) wait() int64 {
	l.clients.Wait()
	return l.broken.Load()
}
