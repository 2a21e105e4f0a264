package hostd

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"rouse/internal/model/machine"
)

type metrics struct {
	operations *prometheus.CounterVec
	commits    prometheus.Histogram
}

func newMetrics(h *Host, registry prometheus.Registerer) *metrics {
	registry.MustRegister(stateCollector{h})
	factory := promauto.With(registry)
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "rouse_host_log_bytes",
		Help: "Size of the host's journal.",
	}, func() float64 { return float64(h.journal.Bytes()) })
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "rouse_logs_kept_bytes",
		Help: "Size of the logs of destroyed machines.",
	}, func() float64 { return float64(h.logArchive.Bytes()) })
	return &metrics{
		operations: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "rouse_host_operations_total",
			Help: "Operations on machines, by result: ok, error, or stalled and to be retried.",
		}, []string{"operation", "result"}),
		commits: factory.NewHistogram(prometheus.HistogramOpts{
			Name:    "rouse_host_commit_seconds",
			Help:    "Time taken by durable commits to the host's journal.",
			Buckets: prometheus.ExponentialBuckets(0.000125, 2, 14),
		}),
	}
}

func (m *metrics) countOperation(name operationName, result string) {
	m.operations.WithLabelValues(string(name), result).Inc()
}

var machinesDesc = prometheus.NewDesc("rouse_host_machines", "Machines on this host.", []string{"state"}, nil)

// stateCollector counts the machines in each state, at each scrape.
type stateCollector struct{ host *Host }

func (stateCollector) Describe(descs chan<- *prometheus.Desc) { descs <- machinesDesc }

func (c stateCollector) Collect(out chan<- prometheus.Metric) {
	counts := map[machine.State]float64{machine.Started: 0, machine.Suspended: 0, machine.Stopped: 0, machine.Failed: 0}
	for _, status := range statusesOf(c.host.actors()) {
		counts[status.State]++
	}
	for state, count := range counts {
		out <- prometheus.MustNewConstMetric(machinesDesc, prometheus.GaugeValue, count, string(state))
	}
}
