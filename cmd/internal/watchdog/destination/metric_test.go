package destination

import (
	"fmt"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/incident"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

func TestTheLongestIdleNamespacesMakeRoom(t *testing.T) {
	counter, registry := newReportCounter(), prometheus.NewPedanticRegistry()
	registry.MustRegister(counter)
	for n := range 3 * maxNamespaces {
		counter.count(incident.Incident{Namespace: "busy", Reason: incident.ShutdownFailed})
		counter.count(incident.Incident{Namespace: fmt.Sprint("preview-", n), Reason: incident.ShutdownFailed})
	}
	series := expect.Must(registry.Gather())[0].GetMetric()
	expect.Equal(t, "series", len(series), maxNamespaces)
	expect.Equal(t, "reports in the busy namespace", series[0].GetCounter().GetValue(), 3*maxNamespaces)
}
