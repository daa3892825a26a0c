package controller

import (
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/incident"
)

const (
	// maxHistograms bounds the combinations of labels. Each makes six series.
	maxHistograms = 2000
	// linger keeps the series of a workload that has no Pods. The shipped alerts look
	// 45 minutes back, and would miss the first stop of a series that came back sooner.
	linger = time.Hour
)

// stopMetrics measures the stops during deletions. It is not safe for
// concurrent use, except that graceUsed may be collected at any time.
type stopMetrics struct {
	graceUsed *prometheus.HistogramVec
	lastStop  map[stopLabels]time.Time
}

type stopLabels struct {
	workload incident.WorkloadKey
	ending   incident.Ending
	muted    bool
}

func (l stopLabels) values() []string {
	return []string{l.workload.Namespace, l.workload.Kind, l.workload.Name, string(l.ending), strconv.FormatBool(l.muted)}
}

func newStopMetrics() *stopMetrics {
	return &stopMetrics{
		graceUsed: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "lastcall_watchdog_grace_used_ratio",
			Help:    "The share of its grace period that a container used when its Pod was deleted. Every replica counts every stop.",
			Buckets: []float64{0.2, 0.5, 0.8}, // The shipped alert needs 0.8.
		}, []string{"namespace", "workload_kind", "workload", "ending", "muted"}),
		lastStop: map[stopLabels]time.Time{},
	}
}

func (m *stopMetrics) count(stop incident.Stop) {
	labels := stopLabels{stop.Workload.In(stop.Pod.Namespace), stop.Ending(), muted(stop.Pod)}
	if _, known := m.lastStop[labels]; !known && len(m.lastStop) == maxHistograms {
		m.drop(m.longestIdle())
	}
	m.lastStop[labels] = time.Now()
	m.graceUsed.WithLabelValues(labels.values()...).Observe(stop.GraceUsed())
}

func (m *stopMetrics) longestIdle() (idle stopLabels) {
	var since time.Time
	for labels, last := range m.lastStop {
		if since.IsZero() || last.Before(since) {
			idle, since = labels, last
		}
	}
	return idle
}

// dropAllBut keeps the series of the given workloads, and those of a recent stop.
func (m *stopMetrics) dropAllBut(keep map[incident.WorkloadKey]bool) {
	for labels, last := range m.lastStop {
		if !keep[labels.workload] && time.Since(last) >= linger {
			m.drop(labels)
		}
	}
}

func (m *stopMetrics) drop(labels stopLabels) {
	m.graceUsed.DeleteLabelValues(labels.values()...)
	delete(m.lastStop, labels)
}
