package manager

import (
	"cmp"
	"net"

	ctrl "sigs.k8s.io/controller-runtime"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

// configuredPorts returns the ports of the probes, the metrics and pprof, which
// need no drain. A 0 stands for one port that the kernel chooses.
func configuredPorts(opts ctrl.Options) []int {
	metrics := cmp.Or(opts.Metrics.BindAddress, metricsserver.DefaultBindAddress)
	var ports []int
	for _, address := range []string{opts.HealthProbeBindAddress, metrics, opts.PprofBindAddress} {
		_, service, err := net.SplitHostPort(address)
		if err != nil {
			continue // The addresses "" and "0" turn a server off.
		}
		if port, err := net.LookupPort("tcp", service); err == nil {
			ports = append(ports, port)
		}
	}
	return ports
}
