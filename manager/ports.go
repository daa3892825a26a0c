package manager

import (
	"net"
	"net/netip"
	"reflect"

	ctrl "sigs.k8s.io/controller-runtime"
)

// expectedPorts returns the ports that need no drain, or have one already: those
// of the probes, the metrics, pprof and any stock webhook server.
func (m *Manager) expectedPorts() []int {
	return append(portsOf(m.plainStock), m.runnables.portsOfStockWebhooks()...)
}

// portsOf returns the ports of a stock manager's probes, pprof and metrics. An
// address in the options may have the port 0, and no method says which port it
// got. So this reads three fields, whose names a test checks on every version.
func portsOf(stock ctrl.Manager) []int {
	var ports []int
	for _, name := range []string{"healthProbeListener", "pprofListener", "metricsServer"} {
		field := reflect.ValueOf(stock).Elem().FieldByName(name)
		if !field.IsValid() {
			continue
		}
		var address string
		switch server := reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem().Interface().(type) {
		case net.Listener:
			address = server.Addr().String()
		case interface{ GetBindAddr() string }:
			address = server.GetBindAddr()
		}
		if bound, err := netip.ParseAddrPort(address); err == nil {
			ports = append(ports, int(bound.Port()))
		}
	}
	return ports
}
