package manager

import (
	"net"
	"net/netip"
	"reflect"
	"slices"
)

// expectedPorts returns the ports that need no drain, or have one already: those
// of the probes, the metrics, pprof and any stock webhook server.
func (m *Manager) expectedPorts() []int {
	m.mu.Lock()
	ports := slices.Clone(m.stockWebhookPorts)
	m.mu.Unlock()

	// An address in the options may have the port 0, and the stock manager has no
	// method that says which one it got. A test pins the names of these fields.
	stock := reflect.Indirect(reflect.ValueOf(m.stock))
	for _, name := range []string{"healthProbeListener", "pprofListener", "metricsServer"} {
		field := stock.FieldByName(name)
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
