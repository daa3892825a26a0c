package flush

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lastcall-k8s/lastcall/internal/process"
)

// Collector returns the metrics of all queues in the process, for a Prometheus
// registry of your own. They are on controller-runtime's registry already,
// unless the program is built with the tag nokube.
func Collector() prometheus.Collector { return collector{} }

var (
	depthDesc = prometheus.NewDesc("lastcall_queue_depth",
		"Messages pending, those in flight included.", []string{"queue"}, nil)
	ageDesc = prometheus.NewDesc("lastcall_queue_oldest_age_seconds",
		"Age of the message that has been pending longest.", []string{"queue"}, nil)
	messagesDesc = prometheus.NewDesc("lastcall_queue_messages_total",
		"Messages by outcome: delivered, rejected, parked, abandoned or refused.", []string{"queue", "outcome"}, nil)
	retriesDesc = prometheus.NewDesc("lastcall_queue_retries_total",
		"Calls to the sink that failed and left messages to try again.", []string{"queue"}, nil)
)

// collector reads the queues when it is scraped, so that Send pays nothing.
type collector struct{}

// sample is the sum of the queues of one name.
type sample struct {
	Stats
	retries int64
	age     time.Duration
}

func (s *sample) add(other sample) {
	s.Pending += other.Pending
	s.Delivered += other.Delivered
	s.Rejected += other.Rejected
	s.Parked += other.Parked
	s.Abandoned += other.Abandoned
	s.Refused += other.Refused
	s.retries += other.retries
	s.age = max(s.age, other.age)
}

func (d driver[T]) measure() sample {
	status := d.status()
	s := sample{Stats: Stats(status.Counts), retries: status.Retries}
	if status.Pending > 0 {
		s.age = time.Since(status.OldestSent)
	}
	return s
}

func (collector) Describe(ch chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{depthDesc, ageDesc, messagesDesc, retriesDesc} {
		ch <- desc
	}
}

func (collector) Collect(ch chan<- prometheus.Metric) {
	samples := map[string]*sample{}
	for _, q := range process.Queues() {
		name := strings.ToValidUTF8(q.Name, "\uFFFD")
		if samples[name] == nil {
			samples[name] = &sample{}
		}
		samples[name].add(q.Driver.(interface{ measure() sample }).measure())
	}
	for name, s := range samples {
		ch <- prometheus.MustNewConstMetric(depthDesc, prometheus.GaugeValue, float64(s.Pending), name)
		ch <- prometheus.MustNewConstMetric(ageDesc, prometheus.GaugeValue, s.age.Seconds(), name)
		ch <- prometheus.MustNewConstMetric(retriesDesc, prometheus.CounterValue, float64(s.retries), name)
		for outcome, n := range map[string]int64{
			"delivered": s.Delivered, "rejected": s.Rejected, "parked": s.Parked, "abandoned": s.Abandoned, "refused": s.Refused,
		} {
			ch <- prometheus.MustNewConstMetric(messagesDesc, prometheus.CounterValue, float64(n), name, outcome)
		}
	}
}
