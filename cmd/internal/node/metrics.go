package node

import (
	"math"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

func (n *Node) registerMetrics() {
	n.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with := promauto.With(n.registry)
	with.NewGauge(prometheus.GaugeOpts{
		Name:        "rouse_node_info",
		Help:        "Always 1.",
		ConstLabels: prometheus.Labels{"name": n.self.Name, "region": n.self.Region, "release": n.self.Release},
	}).Set(1)
	with.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "rouse_node_disk_free_ratio",
		Help: "The free share of the file system of the node's directory.",
	}, func() float64 {
		var disk syscall.Statfs_t
		if syscall.Statfs(n.config.Dir, &disk) != nil {
			return math.NaN()
		}
		return float64(disk.Bavail) / float64(disk.Blocks)
	})
}
