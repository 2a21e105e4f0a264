package harness

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"rouse/internal/lab/localnode"
	"rouse/internal/lab/wan"
	"rouse/internal/model/machine"
	"rouse/loadtest/internal/loadgen"
)

// ResidentBytes names the metric of a node's resident memory.
const ResidentBytes = "process_resident_memory_bytes"

// unlimitedCapacity keeps the machines' nominal sizes from limiting a scenario. A later flag overrides these.
var unlimitedCapacity = []string{"--cpus", "100000", "--memory-mb", "100000000"}

// SimulateNetwork sends the traffic between local nodes through Cluster.Network, which can
// delay and cut it. Call it before AddNode.
func (h *Harness) SimulateNetwork() {
	h.Cluster = &localnode.Cluster{Command: []string{h.Executable}, Dir: h.Dir, Network: wan.New()}
}

// AddNode adds a local node, and does not start it.
func (h *Harness) AddNode(name, region string, flags ...string) (*localnode.Node, error) {
	if h.Cluster == nil {
		h.Cluster = &localnode.Cluster{Command: []string{h.Executable}, Dir: h.Dir}
	}
	driver := []string{"--driver", cmp.Or(h.Driver, string(machine.Process))}
	return h.Cluster.Add(name, region, slices.Concat(unlimitedCapacity, driver, flags, h.NodeFlags)...)
}

// FirstNode returns the local node that takes the harness's API calls and requests.
func (h *Harness) FirstNode() *localnode.Node { return h.Cluster.Nodes[0] }

// StartNodes starts the local nodes that are not running, and points Client and Edges at the first node.
func (h *Harness) StartNodes(ctx context.Context) error {
	err := h.Cluster.Start(ctx)
	h.Client = h.FirstNode().Client
	h.Edges = []loadgen.Edge{{Addr: h.FirstNode().HTTP}}
	return err
}

// StartCluster starts one node with both roles or, for several hosts, an edge in front of
// them. It does nothing for a remote cluster.
func (h *Harness) StartCluster(ctx context.Context, hosts int, flags ...string) (err error) {
	switch {
	case h.IsRemote():
		return nil
	case hosts <= 1:
		_, err = h.AddNode("node", "local", flags...)
	default:
		_, err = h.AddNode("edge", "local", append(flags, "--roles", "edge")...)
		for i := 1; i <= hosts && err == nil; i++ {
			_, err = h.AddNode(fmt.Sprint("host-", i), "local", append(flags, "--roles", "host")...)
		}
	}
	if err != nil {
		return err
	}
	return h.StartNodes(ctx)
}

// CloseCluster destroys the apps of the local nodes, and stops the nodes. A second call does nothing.
func (h *Harness) CloseCluster() error {
	if h.Cluster == nil {
		return nil
	}
	err := h.Cluster.Close()
	h.Cluster = nil
	return err
}
