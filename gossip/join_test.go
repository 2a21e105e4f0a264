//go:build linux

package gossip

import (
	"flag"
	"fmt"
	"runtime"
	"testing"
	"time"

	"rouse/gossip/internal/directory"
	"rouse/gossip/internal/hostlog"
	"rouse/gossip/internal/record"
	"rouse/internal/lab/testapp"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
)

var joinMachines = flag.Int("machines", 2000, "machines in the cluster that a node joins")

// The newcomer is a real node, and so is the one that it asks. The others are only logs.
func TestANewNodeLearnsALargeCluster(t *testing.T) {
	c := newTestCluster(t)
	bytes := 0
	c.start("member", func(n *Cluster) {
		n.logs = hostlog.New("member", 1, func(string, string, []byte) {}) // it need not read them
		for host := range *simHosts {
			node := cluster.Node{Name: fmt.Sprintf("host-%04d", host), Region: "ams", Host: true}
			log := hostlog.New(node.Name, 1, func(_, key string, value []byte) { bytes += len(key) + len(value) })
			log.Write(record.Key(directory.KindNode, node.Name), record.Encode(directory.NodeRecord{Node: node}), time.Now())
			for i := host; i < *joinMachines; i += *simHosts {
				m := testapp.TypicalMachine(fmt.Sprint("app-", i/2))
				log.Write(record.Key(directory.KindSpec, m.ID), record.Encode(m.Spec), time.Now())
				log.Write(record.Key(directory.KindCondition, m.ID), record.Encode(m.Condition()), time.Now())
			}
			n.logs.ApplyDelta(log.FullDelta(node.Name), time.Now())
		}
	})
	before := liveBytes()
	began := time.Now()
	newcomer := c.start("newcomer")
	took := time.Since(began)
	Equal(t, "machines when the start returns", len(newcomer.AllMachines()), *joinMachines)
	t.Logf("%d machines on %d hosts: joined in %s, with %d bytes of records and %d of memory for each",
		*joinMachines, *simHosts, took.Round(time.Millisecond), bytes / *joinMachines, (liveBytes()-before) / *joinMachines)
}

func liveBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}
