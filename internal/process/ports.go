package process

import (
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
)

// Besides its number, a port can be one of these.
const (
	unknownPort  = 0  // The server listens, but does not say where.
	stillBinding = -1 // Its Listen has not returned.
	noPort       = -2 // It does not use TCP.
)

// drained has the ports of the servers in all shutdowns of the process.
var drained = struct {
	sync.Mutex
	ports map[*int]int
}{ports: map[*int]int{}}

// ProtectPort calls listen, and counts the port that it returns as drained until
// release is called. A nil address stands for a port whose number is not known.
func ProtectPort(listen func() net.Addr) (release func()) {
	key, port := new(int), noPort
	set := func(port int) {
		drained.Lock()
		defer drained.Unlock()
		drained.ports[key] = port
	}
	set(stillBinding)
	defer func() { set(port) }()
	switch addr := listen().(type) {
	case nil:
		port = unknownPort
	case *net.TCPAddr:
		port = addr.Port
	}
	return func() {
		drained.Lock()
		defer drained.Unlock()
		delete(drained.ports, key)
	}
}

// UnprotectedPorts returns the TCP addresses that the process listens on, and that
// no shutdown drains. expected returns further ports to leave out, with a 0 for each
// whose number is not known. It names none if those could be all that it has found.
func UnprotectedPorts(expected func() []int) []netip.AddrPort {
	// A port is listed before it is known as drained or expected, so read it first.
	listening := listeningAddresses()
	drained.Lock()
	known := slices.Collect(maps.Values(drained.ports))
	drained.Unlock()
	known = append(known, expected()...)
	if slices.Contains(known, stillBinding) {
		return nil
	}
	listening = slices.DeleteFunc(listening, func(addr netip.AddrPort) bool { return slices.Contains(known, int(addr.Port())) })
	slices.SortFunc(listening, func(a, b netip.AddrPort) int { return int(a.Port()) - int(b.Port()) })
	listening = slices.CompactFunc(listening, func(a, b netip.AddrPort) bool { return a.Port() == b.Port() })
	if unknown := slices.DeleteFunc(known, func(port int) bool { return port != unknownPort }); len(listening) <= len(unknown) {
		return nil
	}
	return listening
}
