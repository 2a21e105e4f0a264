// Package nodetest runs whole nodes inside a test's process, on hostd's fake driver. The API, the
// proxy and gossip are real and listen on loopback, but no machine has a process, so a test of the
// API or of a deploy takes milliseconds. The tests in e2e cover the same ground with real machines.
package nodetest

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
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

	network *wan.Network
}

// Node is one node of a Cluster.
type Node struct {
	*node.Node
	Name string
	// Client calls this node's API with an admin's token.
	Client *client.Client
	// Config is what the node was started with.
	Config node.Config

	t       *testing.T
	cluster *Cluster
	site    *wan.Site
	stopped bool
}

// Setup is what a test may choose of a Cluster.
type Setup struct {
	Nodes int
	// BehaviorOf says what a machine does, at each launch. If it is nil, every machine is healthy.
	BehaviorOf func(*machine.Spec) hostdtest.Behavior
	// Relayed puts a relay between the nodes, for Isolate.
	Relayed bool
	// Configure, if set, changes each node's config.
	Configure func(*node.Config)
}

// Start is StartWith for the usual Setup.
func Start(t *testing.T, count int, behaviorOf func(*machine.Spec) hostdtest.Behavior) *Cluster {
	t.Helper()
	return StartWith(t, Setup{Nodes: count, BehaviorOf: behaviorOf})
}

// StartWith returns once the nodes know each other.
func StartWith(t *testing.T, setup Setup) *Cluster {
	t.Helper()
	c := &Cluster{Driver: hostdtest.NewDriver(t, setup.BehaviorOf)}
	if setup.Relayed {
		c.network = wan.New()
		t.Cleanup(c.network.Close)
	}
	config := node.DefaultConfig()
	config.HTTP = "127.0.0.1:0"
	config.API = "127.0.0.1:0"
	config.Drivers = []string{string(machine.Container)}
	config.CPUs = 16
	config.MemoryMB = 4096
	config.Key = peer.NewKey()
	config.FakeDriver = c.Driver
	logger := loggerShownOnFailure(t)
	for i := range setup.Nodes {
		n := &Node{Name: fmt.Sprint("node-", i+1), Config: config, t: t, cluster: c}
		n.Config.Logger = logger.With("node", n.Name)
		n.place()
		if setup.Configure != nil {
			setup.Configure(&n.Config)
		}
		c.Nodes = append(c.Nodes, n)
		n.Start()
		t.Cleanup(n.Stop)
		config.Join = []netip.AddrPort{cmp.Or(c.Nodes[0].Config.Advertise, c.Nodes[0].Config.Bind)}
	}
	c.AwaitHosts()
	return c
}

// loggerShownOnFailure returns a logger whose lines are printed if the test fails, since they alone
// can explain a failure that does not repeat. It writes to a file, which a node may do at any time.
func loggerShownOnFailure(t *testing.T) *slog.Logger {
	file, err := os.Create(filepath.Join(t.TempDir(), "nodes.log"))
	testenv.Check(t, err)
	t.Cleanup(func() {
		testenv.Check(t, file.Close())
		if t.Failed() {
			lines, _ := os.ReadFile(file.Name())
			t.Logf("the nodes' log:\n%s", lines)
		}
	})
	return slog.New(slog.NewTextHandler(file, nil))
}

// place gives the node its name, its directory and its address.
func (n *Node) place() {
	n.Config.Name = n.Name
	n.Config.Dir = n.t.TempDir()
	n.Config.Bind = wan.LoopbackAddr()
	if n.cluster.network == nil {
		return
	}
	var err error
	n.site, err = n.cluster.network.Add()
	testenv.Check(n.t, err)
	n.Config.Bind = n.site.Bind
	n.Config.Advertise = n.site.Advertise
}

// AwaitHosts returns once every node has all the others as alive.
func (c *Cluster) AwaitHosts() {
	for _, n := range c.Nodes {
		ctx, cancel := context.WithTimeout(n.t.Context(), testenv.Patience)
		testenv.Check(n.t, n.Client.AwaitHosts(ctx, len(c.Nodes)))
		cancel()
	}
}

// Start starts a node that has been stopped. It gets new addresses for HTTP and its API.
func (n *Node) Start() {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(n.t.Context(), testenv.Patience)
	defer cancel()
	var err error
	n.Node, err = node.Start(ctx, n.Config)
	testenv.Check(n.t, err)
	n.stopped = false
	n.Client = client.New(n.APIURL(), n.cluster.Nodes[0].Token)
}

// Stop shuts the node down before the test ends. Its machines keep running.
func (n *Node) Stop() {
	if n.stopped {
		return
	}
	n.stopped = true
	n.Client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	if err := n.Shutdown(ctx); err != nil {
		n.t.Errorf("shut down %s: %v", n.Name, err)
	}
}

// Isolate cuts a node of a relayed cluster off from all others, until heal.
func (n *Node) Isolate() (heal func()) {
	others := slices.DeleteFunc(slices.Clone(n.cluster.Nodes), func(other *Node) bool { return other == n })
	for _, other := range others {
		n.cluster.network.Cut(n.site, other.site)
	}
	return func() {
		for _, other := range others {
			n.cluster.network.Heal(n.site, other.site)
		}
	}
}

// Named returns the node with a name.
func (c *Cluster) Named(name string) *Node {
	return c.Nodes[slices.IndexFunc(c.Nodes, func(n *Node) bool { return n.Name == name })]
}

// Visit returns the body with which an app answers a GET through this node's proxy.
func (n *Node) Visit(t *testing.T, app, path string) string {
	t.Helper()
	answer, err := visitor.Get(t.Context(), n.HTTPAddr(), app+".localhost", path)
	testenv.Check(t, err)
	return answer.Body
}
