package gossip

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct{ pulls *prometheus.CounterVec }

func newMetrics(c *Cluster, registry prometheus.Registerer) *metrics {
	with := promauto.With(registry)
	for state, alive := range map[string]bool{"alive": true, "unreachable": false} {
		with.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "rouse_gossip_nodes", Help: "Nodes in the view, this one included.", ConstLabels: prometheus.Labels{"state": state},
		}, func() (count float64) {
			for _, p := range c.Peers() {
				if p.Alive == alive {
					count++
				}
			}
			return count
		})
	}
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "rouse_gossip_bad_records", Help: "Records that this node cannot read."},
		func() float64 { return float64(len(c.directory.Problems())) })
	return &metrics{pulls: with.NewCounterVec(prometheus.CounterOpts{
		Name: "rouse_gossip_pulls_total", Help: "Times that this node asked another for the records that it lacked.",
	}, []string{"result"})}
}

func (m *metrics) countPull(err error) {
	result := "ok"
	if err != nil {
		result = "error"
	}
	m.pulls.WithLabelValues(result).Inc()
}
