//go:build linux

package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/lab/wan"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
)

const liveHosts = "SELECT name FROM hosts WHERE alive ORDER BY name"

func TestEveryNodeServesTheWholeAPI(t *testing.T) {
	c := newCluster(t, "first ams --roles edge", "h1 ams --roles host", "h2 ams --roles host")
	a := c.nodes["h1"].deploy("anywhere", settings{env: "CHATTER = '50ms'"})
	Equal(t, "a host's address for visitors", a.HTTP, "")
	if _, err := os.Stat(filepath.Join(a.StateDir(), "admin.token")); err == nil {
		t.Error("a node that joined wrote a token of its own")
	}
	edge := a.via(c.nodes["first"])
	follower := start(t, edge.Rouse(t.Context(), "logs", "-f", a.name))
	machines := edge.scale(2)
	for _, m := range machines {
		follower.await(m.ID + " stdout line 3")
	}
	follower.interrupt()

	for _, n := range c.nodes {
		b := edge.via(n)
		for _, m := range machines {
			b.actOn(m, client.Suspend)
			Check(t, b.Client.Wait(t.Context(), b.name, m.ID, machine.Suspended))
			Contains(t, b.rouse("machine", "status", m.ID), m.Host, "suspend")
			Contains(t, b.rouse("logs", b.name, "-m", m.ID), m.ID+" stdout line 1")
			b.actOn(m, client.Start)
		}
		Equal(t, "lines with -n 3", strings.Count(b.rouse("logs", b.name, "-n", "3"), "\n"), 3)
		Contains(t, run(t, 1, b.Rouse(t.Context(), "machine", "destroy", machines[0].ID)), "stop it first")
		_, err := b.Client.CreateApp(t.Context(), b.name)
		ErrorContains(t, err, "already exists")
	}
	Check(t, c.nodes["h2"].Client.DeleteApp(t.Context(), a.name))
	for _, n := range c.nodes {
		n.awaitSQL("SELECT (SELECT count(*) FROM apps), (SELECT count(*) FROM machines)", "0,0")
	}
}

func TestNodesComeBackWithoutJoin(t *testing.T) {
	c := newCluster(t, "first ams", "second ams", "third ams")
	first := c.nodes["first"]
	second := c.nodes["second"]
	third := c.nodes["third"]
	a := first.deploy("steady", settings{wake: on("second")})
	pid := a.get("/pid").body
	a.via(third)

	t.Log("the whole cluster restarts, its founder last")
	for _, n := range c.nodes {
		n.Kill()
	}
	for _, n := range []*node{third, second, first} {
		Check(t, n.Start())
	}
	a.awaitStates("started")
	Equal(t, "the process", a.via(third).get("/pid").body, pid)

	t.Log("a host moves to another address")
	second.Kill()
	Check(t, c.Move(second.Node))
	Check(t, second.Start())
	Equal(t, "the process", a.get("/pid").body, pid)
	for _, n := range []*node{first, third} {
		n.awaitSQL("SELECT addr, alive FROM hosts WHERE name = 'second'", second.Site.Advertise.String()+",1")
	}

	t.Log("a host loses its disk")
	a.act(client.Stop)
	second.Kill()
	Check(t, os.RemoveAll(second.StateDir()))
	Check(t, second.Start())
	for _, n := range c.nodes {
		n.awaitSQL("SELECT (SELECT name FROM apps), (SELECT count(*) FROM machines)", "steady,0")
		n.awaitSQL(liveHosts, "first second third")
	}
	a.rouse("deploy", a.dir)
	a.get("/")
}

func TestARestartedNodeRemembersAHostThatIsDown(t *testing.T) {
	c := newCluster(t, "edge ams --roles edge", "host ams")
	host := c.nodes["host"]
	a := c.nodes["edge"].deploy("waiting", settings{})
	Check(t, host.Stop())
	Check(t, a.Stop())
	Check(t, a.Start())
	Contains(t, a.rouse("hosts"), "unreachable")
	a.refused(a.request(http.MethodGet, "/", nil, "Rouse-Budget", "100ms"), "host_unreachable")
	ErrorContains(t, a.Deploy(t.Context(), a.dir), "host does not answer")
	ErrorContains(t, a.Client.DeleteApp(t.Context(), a.name), "a host that is down")

	flags := host.Flags
	host.Flags = nil
	ErrorContains(t, host.Start(), "needs --region ams")
	host.Flags = flags
	Check(t, host.Start())
	a.get("/")
}

func TestTokensOutlastADiskUntilTheyAreReplaced(t *testing.T) {
	c := newCluster(t, "first ams", "second ams")
	first := c.nodes["first"]
	second := c.nodes["second"]
	valid := func(token string) bool {
		other := client.New(second.API, token)
		defer other.Close()
		_, err := other.Hosts(t.Context())
		return err == nil
	}
	restart := func(without string) (token string) {
		first.Kill()
		Check(t, os.RemoveAll(without))
		Check(t, first.Start())
		Eventually(t, "the new token is valid", func() bool { return valid(first.Token) })
		return first.Token
	}
	original := first.Token
	first.Flags = append(first.Flags, "--join", second.Site.Advertise.String())
	afterLoss := restart(first.StateDir())
	Equal(t, "the original is still valid", afterLoss != original && valid(original), true)
	restart(filepath.Join(first.StateDir(), "admin.token"))
	Equal(t, "an earlier one is valid", valid(original) || valid(afterLoss), false)
	Check(t, second.Stop()) // for its client to get the new token
}

func TestNodesCanAllHaveTheSameJoinList(t *testing.T) {
	c := newCluster(t)
	first := c.add("first ams")
	second := c.add("second ams")
	for _, n := range c.nodes {
		n.Flags = append(n.Flags, "--join", first.Site.Advertise.String()+","+second.Site.Advertise.String())
	}
	Check(t, c.Start(t.Context()))
	second.awaitSQL(liveHosts, "first second")
}

func TestAPartitionHealsAndNothingDeletedReturns(t *testing.T) {
	c := newCluster(t, "first ams", "second ams", "apart syd")
	first := c.nodes["first"]
	apart := c.nodes["apart"]
	doomed := first.deploy("doomed", settings{}).via(apart)
	heal := c.isolate("apart")
	first.awaitSQL(liveHosts, "first second")
	apart.awaitSQL(liveHosts, "apart")

	Check(t, first.Client.DeleteApp(t.Context(), doomed.name))
	left := first.deploy("left", settings{})
	right := apart.deploy("right", settings{})
	heal()
	for _, n := range c.nodes {
		n.awaitSQL(liveHosts, "apart first second")
		n.awaitSQL("SELECT name FROM apps UNION ALL SELECT app FROM machines ORDER BY 1", "left left right right")
	}
	left.via(apart).get("/")
	right.via(first).get("/")
}

func TestTheViewIsReadOnlyAndRebuildsFromNothing(t *testing.T) {
	c := newCluster(t, "first ams", "second iad")
	a := c.nodes["second"].deploy("seen", settings{top: inAms})
	const query, want = "SELECT app, host, json_extract(config, '$.env.PRIMARY_REGION') FROM machines", "seen,first,ams"
	Contains(t, a.rouse("sql", query+" WHERE app != ';'; -- done"), "seen  first  ams")

	outside := filepath.Join(t.TempDir(), "written.db")
	for statement, reason := range map[string]string{
		"DELETE FROM machines":            "read-only",
		"SELECT 1; DROP TABLE machines":   "several statements",
		"PRAGMA query_only = off":         "read-only",
		"ATTACH '" + outside + "' AS new": "read-only",
		"VACUUM INTO '" + outside + "'":   "query failed",
		"SELECT * FROM machine":           "no such table: machine",
		"SELECT zeroblob(1000000000)":     "too big",
		"":                                "selects nothing",
		"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT printf('%999s', i) FROM n": "add a LIMIT",
	} {
		Contains(t, run(t, 1, a.Rouse(t.Context(), "sql", statement)), reason)
	}
	if _, err := os.Stat(outside); err == nil {
		t.Error("a query wrote a file")
	}

	path := filepath.Join(a.StateDir(), "view.db")
	for _, file := range []string{path, path + "-wal", filepath.Join(a.StateDir(), "cluster.db")} {
		info, err := os.Stat(file)
		Check(t, err)
		Equal(t, "the mode of "+file, info.Mode().Perm(), 0o600)
	}
	Check(t, os.Remove(path))
	Equal(t, "after the file is deleted", a.sql(query), want)
	for _, suffix := range []string{"", "-wal"} {
		Check(t, os.WriteFile(path+suffix, []byte(strings.Repeat("damage", 5000)), 0o600))
	}
	Equal(t, "after it is damaged", a.sql(query), want)
	a.Kill()
	Check(t, os.WriteFile(path, []byte("damage"), 0o600))
	WriteFiles(t, a.StateDir(), map[string]string{"heard/first": "damage"})
	Check(t, a.Start())
	Equal(t, "after a restart", a.sql(query), want)
}

func TestMistakesInJoining(t *testing.T) {
	c := newCluster(t, "first ams", "second ams")
	first := c.nodes["first"]
	second := c.nodes["second"]
	key := first.Env[0]
	seed := first.Site.Advertise.String()
	bind := func(flags ...string) []string {
		return append([]string{"--bind", wan.LoopbackAddr().String()}, flags...)
	}
	for _, mistake := range []struct {
		key   string
		flags []string
		want  string
	}{
		{peer.KeyVariable + "=" + peer.NewKey().Text(), bind("--join", seed), "another cluster key"},
		{peer.KeyVariable + "=secret", bind(), "rouse keygen"},
		{"", bind(), "needs ROUSE_CLUSTER_KEY"},
		{key, bind("--join", seed, "--name", "second"), "already running at " + second.Site.Advertise.String()},
		{key, []string{"--join", seed}, "need --bind"},
		{key, bind("--join", "first"), "an IP address and a port"},
		{key, []string{"--bind", "0.0.0.0:7946"}, "--advertise"},
		{key, []string{"--bind", first.Site.Bind.String()}, "another address with --bind"},
		{key, bind("--roles", "boss"), "use edge, host"},
		{key, bind("--label", "ssd"), "KEY=VALUE"},
	} {
		args := append([]string{"node", "--dir", t.TempDir(), "--http", "127.0.0.1:0", "--api", "127.0.0.1:0"}, mistake.flags...)
		Contains(t, run(t, 1, command(t, []string{mistake.key}, args...)), mistake.want)
	}
	Equal(t, "the nodes", first.sql("SELECT name, addr FROM hosts ORDER BY 1"), "first,"+seed+" second,"+second.Site.Advertise.String())

	Check(t, second.Stop())
	second.Name = "renamed"
	ErrorContains(t, second.Start(), "pass --name second")
	second.Name = "second"
}
