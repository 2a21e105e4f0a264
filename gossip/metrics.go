package gossip

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	pulls         *prometheus.CounterVec
	refusedClocks prometheus.Counter
}

func newMetrics(c *Cluster, registry prometheus.Registerer) *metrics {
	factory := promauto.With(registry)
	for state, alive := range map[string]bool{"alive": true, "unreachable": false} {
		factory.NewGaugeFunc(prometheus.GaugeOpts{
			Name:        "rouse_gossip_nodes",
			Help:        "Nodes in the view, this one included.",
			ConstLabels: prometheus.Labels{"state": state},
		}, func() float64 { return float64(c.countNodes(alive)) })
	}
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "rouse_gossip_bad_records",
		Help: "Records that this node cannot read.",
	}, func() float64 { return float64(len(c.directory.Problems())) })
	pulls := factory.NewCounterVec(prometheus.CounterOpts{
		Name: "rouse_gossip_pulls_total",
		Help: "Times that this node asked another for the records that it lacked.",
	}, []string{"result"})
	refusedClocks := factory.NewCounter(prometheus.CounterOpts{
		Name: "rouse_gossip_refused_clocks_total",
		Help: "Times that another node's records were refused because they are dated too far ahead.",
	})
	return &metrics{pulls: pulls, refusedClocks: refusedClocks}
}

func (c *Cluster) countNodes(alive bool) (count int) {
	for _, m := range c.Peers() {
		if m.Alive == alive {
			count++
		}
	}
	return count
}

func (m *metrics) countPull(err error) {
	result := "ok"
	if err != nil {
		result = "error"
	}
	m.pulls.WithLabelValues(result).Inc()
}
