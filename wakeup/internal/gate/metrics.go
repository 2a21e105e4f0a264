package gate

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

var (
	heldDesc     = prometheus.NewDesc("rouse_gate_held_requests", "Requests waiting for a machine.", []string{"app"}, nil)
	inFlightDesc = prometheus.NewDesc("rouse_gate_in_flight_requests",
		"Requests and streams that machines are serving.", []string{"app"}, nil)
)

func (gs *Gates) registerMetrics() {
	gs.opts.Metrics.MustRegister(gateCollector{gs})
	gs.wakeSeconds = promauto.With(gs.opts.Metrics).NewHistogramVec(prometheus.HistogramOpts{
		Name:    "rouse_gate_wake_seconds",
		Help:    "Time from the decision to wake a machine until it is ready.",
		Buckets: prometheus.ExponentialBuckets(0.00025, 2, 18),
	}, []string{"from"})
}

// gateCollector reads the gates' own counts at each scrape.
type gateCollector struct{ gates *Gates }

func (gateCollector) Describe(descs chan<- *prometheus.Desc) {
	descs <- heldDesc
	descs <- inFlightDesc
}

func (c gateCollector) Collect(out chan<- prometheus.Metric) {
	for _, g := range c.gates.all() {
		held, inFlight := g.counts()
		out <- prometheus.MustNewConstMetric(heldDesc, prometheus.GaugeValue, float64(held), g.app)
		out <- prometheus.MustNewConstMetric(inFlightDesc, prometheus.GaugeValue, float64(inFlight), g.app)
	}
}

func (g *Gate) counts() (held, inFlight int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, s := range g.slots {
		inFlight += s.inFlight
	}
	return g.queue.Len(), inFlight
}
