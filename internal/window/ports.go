package window

import (
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/sleep"
)

// The ports are checked several times, at growing intervals, because a server may
// listen only after a cache has synced or a certificate has appeared.
const (
	firstPortCheck = 500 * time.Millisecond
	lastPortCheck  = 2 * time.Minute
)

const portHint = "its requests can fail at a shutdown; " +
	"give its server to serve.HTTP or serve.GRPC, and the result to mgr.Add or serve.Run"

// NameUnprotectedPorts logs, soon after the start, each TCP port that the process
// listens on and that no window drains. expected returns further ports to leave out.
func (w *Window) NameUnprotectedPorts(expected func() []int) {
	go func() {
		var named []int
		for wait := firstPortCheck; wait <= lastPortCheck && sleep.For(w.work, wait) == nil; wait *= 2 {
			// A port is listed before it is known as drained or expected, so read it first.
			listening := listeningAddresses()
			known, settled := drainedPorts.list()
			known = append(known, expected()...)
			for _, addr := range listening {
				if port := int(addr.Port()); settled && !slices.Contains(known, port) && !slices.Contains(named, port) {
					named = append(named, port)
					w.log.Info("A port is not protected by the shutdown", "address", addr.String(), "port", port, "hint", portHint)
				}
			}
		}
	}()
}

// drainedPorts has the ports of the servers in all windows of the process.
var drainedPorts = portSet{ports: map[*Part]int{}}

type portSet struct {
	mu    sync.Mutex
	ports map[*Part]int
}

// stillBinding stands for the port of a server whose Listen has not returned.
const stillBinding = -1

// add calls listen, and notes the port that it returns.
func (s *portSet) add(p *Part, listen func() net.Addr) {
	port := 0
	s.set(p, stillBinding)
	defer func() { s.set(p, port) }()
	if tcp, ok := listen().(*net.TCPAddr); ok {
		port = tcp.Port
	}
}

func (s *portSet) set(p *Part, port int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ports[p] = port
}

func (s *portSet) remove(p *Part) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.ports, p)
}

// list returns the ports, and false if a server may have one that is not yet among them.
func (s *portSet) list() (ports []int, settled bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ports = slices.Collect(maps.Values(s.ports))
	return ports, !slices.Contains(ports, stillBinding)
}
