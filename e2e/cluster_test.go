//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"rouse/internal/client"
	"rouse/internal/lab/localnode"
	. "rouse/internal/lab/testenv"
	"rouse/internal/lab/wan"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
)

// testCluster is running nodes, with a relay between them that can delay and cut.
type testCluster struct {
	*localnode.Cluster
	t     *testing.T
	nodes map[string]*node
}

// newCluster takes a line for each node: its name, its region and its flags.
func newCluster(t *testing.T, lines ...string) *testCluster {
	t.Helper()
	t.Parallel()
	return newClusterOn(t, wan.New(), lines...)
}

func newClusterOn(t *testing.T, network *wan.Network, lines ...string) *testCluster {
	t.Helper()
	c := &testCluster{&localnode.Cluster{Command: []string{binary(t)}, Dir: TempDir(t), Network: network}, t, map[string]*node{}}
	t.Cleanup(func() {
		if t.Failed() {
			for _, n := range c.nodes {
				n.showLog()
			}
		}
		if err := c.Close(); err != nil {
			t.Errorf("the cluster did not end well: %v", err)
		}
		for _, n := range c.nodes {
			n.checkLog()
		}
	})
	for _, line := range lines {
		c.add(line)
	}
	if len(lines) > 0 {
		Check(t, c.Start(t.Context()))
	}
	return c
}

func (c *testCluster) add(line string) *node {
	c.t.Helper()
	words := strings.Fields(line)
	added, err := c.Add(words[0], words[1], append(words[2:], "--label", "name="+words[0])...)
	Check(c.t, err)
	c.nodes[words[0]] = wrapNode(c.t, added)
	return c.nodes[words[0]]
}

// on is a line of [wake] that lets only one host take the app.
func on(host string) string { return fmt.Sprintf("host_labels = { name = %q }\n", host) }

const inAms = "primary_region = 'ams'\n"

func limits(soft, hard int) string {
	return fmt.Sprintf("concurrency = { soft_limit = %d, hard_limit = %d }\n", soft, hard)
}

// isolate cuts some of a node's ports off from all others, until heal.
func (c *testCluster) isolate(name string, ports ...peer.Port) (heal func()) {
	for _, other := range c.Nodes {
		c.Network.Cut(c.nodes[name].Site, other.Site, ports...)
	}
	return func() {
		for _, other := range c.Nodes {
			c.Network.Heal(c.nodes[name].Site, other.Site)
		}
	}
}

// pauseUpdates leaves a node only the port for visitors' requests.
func (c *testCluster) pauseUpdates(name string) (resume func()) {
	return c.isolate(name, peer.GossipPort, peer.ControlPort)
}

// via returns the app as another node serves it, once that has heard all that the
// app's own node has.
func (a *app) via(n *node) *app {
	a.t.Helper()
	query := fmt.Sprintf("SELECT id, state, ready FROM machines WHERE app = '%s' ORDER BY id", a.name)
	Eventually(a.t, n.Name+" has heard of "+a.name, func() bool { return n.sql(query) == a.sql(query) })
	other := *a
	other.node = n
	return &other
}

// sql returns a query's rows on one line.
func (n *node) sql(query string) string {
	n.t.Helper()
	table, err := n.Client.Query(n.t.Context(), query)
	Check(n.t, err)
	var rows []string
	for _, row := range table.Rows {
		text, err := json.Marshal(row)
		Check(n.t, err)
		rows = append(rows, strings.NewReplacer(`"`, "", "[", "", "]", "").Replace(string(text)))
	}
	return strings.Join(rows, " ")
}

func (n *node) awaitSQL(query, want string) {
	n.t.Helper()
	var got string
	defer func() {
		if got != want {
			n.t.Logf("%s last answered %q", n.Name, got)
		}
	}()
	Eventually(n.t, fmt.Sprintf("%s answers %q to %s", n.Name, want, query), func() bool { got = n.sql(query); return got == want })
}

// awaitStates waits until the node's view has the app's machines so, oldest first.
func (a *app) awaitStates(want string) {
	a.t.Helper()
	a.awaitSQL(fmt.Sprintf("SELECT state || iif(state = 'started' AND NOT ready, '?', '') FROM machines WHERE app = '%s' ORDER BY created_at", a.name), want)
}

func (a *app) actOn(m api.Machine, action client.Action) {
	a.t.Helper()
	Check(a.t, a.Client.Act(a.t.Context(), a.name, m.ID, action))
}

func (a *app) scale(count int, flags ...string) []api.Machine {
	a.t.Helper()
	a.rouse(append([]string{"scale", "count", fmt.Sprint(count), "--app", a.name}, flags...)...)
	return a.machines()
}

func (a *app) machineOn(host string) api.Machine {
	a.t.Helper()
	machines := a.machines()
	i := slices.IndexFunc(machines, func(m api.Machine) bool { return m.Host == host })
	if i < 0 {
		a.t.Fatalf("%s has no machine on %s", a.name, host)
	}
	return machines[i]
}

// occupy holds a request at a machine, and returns the machine's id and the end
// of the request.
func (a *app) occupy(n int) (id string, finish func()) {
	a.t.Helper()
	before := len(a.diary.Entries("waiting"))
	signal := fmt.Sprint("go", n)
	response := background(func() answer { return a.get("/until?file=" + a.path(signal)) })
	Eventually(a.t, "the request has reached a machine", func() bool { return len(a.diary.Entries("waiting")) > before })
	return a.diary.Entries("waiting")[before], func() {
		a.raise(signal)
		response()
	}
}

func (got answer) machine() string { return got.header.Get("Machine") }

func countState(machines []api.Machine, state machine.State) int {
	return len(slices.DeleteFunc(slices.Clone(machines), func(m api.Machine) bool { return m.State != state }))
}
