package webtest

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
)

// Load is clients that each POST to /sleep back to back on one connection until
// it is retired or breaks, and then go to another replica.
type Load struct {
	clients sync.WaitGroup
	broken  atomic.Int64
}

// KeepAlive returns once every client is in its stride.
func (r *Rig) KeepAlive(clients int) *Load {
	l := &Load{}
	wires := make([]*Wire, clients)
	for i := range wires {
		wires[i] = r.Wire()
	}
	var warm sync.WaitGroup
	for _, w := range wires {
		warm.Add(1)
		l.clients.Go(func() {
			inStride := sync.OnceFunc(warm.Done)
			defer inStride()
			defer w.Close()
			for sent := 1; ; sent++ {
				_, err := io.WriteString(w, RequestStart+RequestEnd)
				a := w.Answer()
				if errors.Join(err, a.Err) != nil || a.Body != "slept" {
					l.broken.Add(1)
					return
				}
				if a.Close {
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

// Wait returns how many requests broke.
func (l *Load) Wait() int64 {
	l.clients.Wait()
	return l.broken.Load()
}
