package destination

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/utils/lru"

	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/incident"
)

// maxNamespaces bounds the series in a cluster whose namespaces come and go.
const maxNamespaces = 1000

// reportCounter counts the reports of the namespaces that had one most recently.
type reportCounter struct {
	*prometheus.CounterVec

	mu         sync.Mutex // It keeps a count from bringing back a series that is being dropped.
	namespaces *lru.Cache
}

func newReportCounter() *reportCounter {
	total := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "lastcall_watchdog_reports_total",
		Help: "Containers that did not stop cleanly.",
	}, []string{"namespace", "reason"})
	return &reportCounter{CounterVec: total, namespaces: lru.NewWithEvictionFunc(maxNamespaces, func(namespace lru.Key, _ any) {
		total.DeletePartialMatch(prometheus.Labels{"namespace": namespace.(string)})
	})}
}

func (c *reportCounter) count(i incident.Incident) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.namespaces.Add(i.Namespace, nil)
	c.WithLabelValues(i.Namespace, string(i.Reason)).Inc()
}
