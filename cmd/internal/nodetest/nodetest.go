// Package nodetest runs whole nodes inside a test's process, on hostd's fake driver. The API, the
// proxy and gossip are real and listen on loopback, but no machine has a process, so a test of the
// API or of a deploy takes milliseconds. The tests in e2e cover the same ground with real machines.
package nodetest

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"sync"
	"testing"
	"time"

	"rouse/cmd/internal/node"
	"rouse/hostd/hostdtest"
	"rouse/internal/client"
	"rouse/internal/lab/testenv"
	"rouse/internal/lab/visitor"
	"rouse/internal/lab/wan"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
)

// Cluster is some nodes in the region "local", each both an edge and a host. They are named
// node-1, node-2 and so on, and end with the test.
type Cluster struct {
	Nodes []*Node
	// Driver runs the machines of every node.
	Driver *hostdtest.Driver
}

// Node is one node of a Cluster.
type Node struct {
	*node.Node
	Name string
	// Client calls this node's API with an admin's token.
	Client *client.Client
	// Stop shuts the node down before the test ends. Its machines keep running.
	Stop func()
}

// Start returns once count nodes know each other. At each launch of a machine, behaviorOf says
// what it does. If behaviorOf is nil, every machine is healthy.
func Start(t *testing.T, count int, behaviorOf func(*machine.Spec) hostdtest.Behavior) *Cluster {
	t.Helper()
	c := &Cluster{Driver: hostdtest.NewDriver(t, behaviorOf)}
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()

	config := node.DefaultConfig()
	config.HTTP = "127.0.0.1:0"
	config.API = "127.0.0.1:0"
	config.Drivers = []string{string(machine.Container)}
	config.CPUs = 16
	config.MemoryMB = 4096
	config.Key = peer.NewKey()
	config.FakeDriver = c.Driver
	config.Logger = slog.New(slog.DiscardHandler)
	for i := range count {
		config.Name = fmt.Sprint("node-", i+1)
		config.Dir = t.TempDir()
		config.Bind = wan.LoopbackAddr()
		c.add(ctx, t, config)
		if i == 0 {
			config.Join = []netip.AddrPort{config.Bind}
		}
	}
	for _, n := range c.Nodes {
		testenv.Check(t, n.Client.AwaitHosts(ctx, count))
	}
	return c
}

func (c *Cluster) add(ctx context.Context, t *testing.T, config node.Config) {
	started, err := node.Start(ctx, config)
	testenv.Check(t, err)
	n := &Node{Node: started, Name: config.Name}
	c.Nodes = append(c.Nodes, n)
	n.Client = client.New(n.APIURL(), c.Nodes[0].Token)
	n.Stop = sync.OnceFunc(func() {
		n.Client.Close()
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		if err := n.Shutdown(ctx); err != nil {
			t.Errorf("shut down %s: %v", n.Name, err)
		}
	})
	t.Cleanup(n.Stop)
}

// Visit returns the body with which an app answers a GET through this node's proxy.
func (n *Node) Visit(t *testing.T, app, path string) string {
	t.Helper()
	answer, err := visitor.Get(t.Context(), n.HTTPAddr(), app+".localhost", path)
	testenv.Check(t, err)
	return answer.Body
}
