package window

import (
	"strconv"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/process"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
)

// The ports are checked several times, at growing intervals, because a server may
// listen only after a cache has synced or a certificate has appeared.
const (
	firstPortCheck = 500 * time.Millisecond
	lastPortCheck  = 2 * time.Minute
)

const portHint = "its requests can fail at a shutdown; " +
	"give its server to serve.HTTP, serve.GRPC or serve.Custom, and the result to mgr.Add or serve.Run; " +
	"beside such a port, that of serve.Custom and one configured as 0 are named too"

// NameUnprotectedPorts logs, soon after the start, each TCP port that the process
// listens on and that no window drains. The result lists those of the last check.
// expected returns further ports to leave out; see [process.UnprotectedPorts].
func (w *Window) NameUnprotectedPorts(expected func() []int) {
	go func() {
		named := map[uint16]bool{}
		for wait := firstPortCheck; wait <= lastPortCheck && sleep.For(w.untilSignal, wait) == nil; wait *= 2 {
			addresses := process.UnprotectedPorts(expected)
			var ports []Unprotected
			for _, addr := range addresses {
				ports = append(ports, Unprotected{Kind: Port, Name: strconv.Itoa(int(addr.Port()))})
			}
			w.unprotectedPorts.Store(&ports)
			for _, addr := range addresses {
				if !named[addr.Port()] {
					named[addr.Port()] = true
					w.Log().Info("A port is not protected by the shutdown", "address", addr.String(), "port", int(addr.Port()), "hint", portHint)
				}
			}
		}
	}()
}
