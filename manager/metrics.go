package manager

import (
	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

var (
	ceilingGauge = prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "lastcall_shutdown_ceiling_seconds",
		Help: "The time that a shutdown has, counted from the signal.",
	})
	phaseGauge = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "lastcall_shutdown_phase",
		Help: "1 for the phase that the manager is in: running, draining, flushing or stopped.",
	}, []string{"phase"})
)

func init() { metrics.Registry.MustRegister(ceilingGauge, phaseGauge) }

func recordPhase(current window.Phase) {
	for _, phase := range []window.Phase{window.Running, window.Draining, window.Flushing, window.Stopped} {
		value := 0.0
		if phase == current {
			value = 1
		}
		phaseGauge.WithLabelValues(string(phase)).Set(value)
	}
}
