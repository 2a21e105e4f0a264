//go:build linux

package e2e

import (
	"bytes"
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"rouse/internal/base/version"
	"rouse/internal/client"
	"rouse/internal/lab/localnode"
	"rouse/internal/lab/selfsigned"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

// Visitors go to the edge that is ready, as routers would send them, and try nothing twice.
func TestUpgradingNodesOneAtATimeStopsNoMachineAndFailsNoRequest(t *testing.T) {
	installed := filepath.Join(t.TempDir(), "rouse")
	install := func() { Check(t, exec.Command("install", binary(t), installed).Run()) } // a new file under the old name
	install()
	c := newCluster(t)
	c.Command = []string{installed}
	for _, line := range []string{"edge-1 ams --roles edge", "edge-2 ams --roles edge", "host ams --roles host"} {
		c.add(line)
	}
	Check(t, c.Start(t.Context()))
	a := c.nodes["edge-1"].deploy("steady", settings{})
	sleeper := c.nodes["edge-1"].deploy("sleeper", settings{service: suspends, wake: "idle = '100ms'"})
	sleeper.get("/count")
	for _, turn := range [][2]string{{"edge-1", "edge-2"}, {"edge-2", "edge-1"}, {"host", "edge-2"}} {
		stop := a.via(c.nodes[turn[1]]).steadily(func(answer) {})
		install()
		Check(t, c.nodes[turn[0]].Stop())
		Check(t, c.Start(t.Context()))
		stop()
	}
	Equal(t, "boots", len(a.diary.Entries("boot")), 1)
	Equal(t, "the sleeper's memory", sleeper.get("/count").body, "2")
	Equal(t, "nodes of this release", strings.Count(a.rouse("hosts"), " "+version.Number+" "), 3)
}

var writeFixture = flag.Bool("write-fixture", false, "add this release's directory and backup to testdata")

const fixtureConfig = `app = "kept"
[processes]
app = "sh -c 'echo \"$(cat greeting) $PLAIN $KEY\"; exec rouse example'"
[env]
PLAIN = "plain"
[http_service]
auto_stop_machines = "stop"
`

// fixtureNode runs in a directory of its own, where its apps find rouse.
func fixtureNode(t *testing.T) *node {
	n := wrapNode(t, &localnode.Node{
		Command: []string{binary(t)}, Dir: TempDir(t), Flags: []string{"--https", "127.0.0.1:0"}, Env: []string{"PATH=" + filepath.Dir(binary(t)) + ":/usr/bin:/bin"},
	})
	t.Cleanup(func() {
		if n.Running() {
			Check(t, n.Close())
		}
	})
	return n
}

// What a release has written to testdata is never written again.
func TestWhatEveryReleaseStoredOpensWhole(t *testing.T) {
	t.Parallel()
	if *writeFixture {
		storeFixture(t, filepath.Join("testdata", version.Number))
	}
	stored, _ := filepath.Glob("testdata/*/directory.tar.gz")
	Contains(t, strings.Join(stored, " "), version.Number)
	for _, archive := range stored {
		n := fixtureNode(t)
		Check(t, exec.Command("tar", "--no-same-owner", "-C", n.Dir, "-xf", archive).Run())
		n.checkFixture()
		Contains(t, n.rouse("logs", "kept"), "visit 2") // from before
		Check(t, n.Client.Act(t.Context(), "kept", (&app{node: n, name: "kept"}).machine().ID, "stop"))
		n.checkNewerIsRefused()

		for _, name := range []string{"machines.db", "cluster.db", "seal.key", "machines"} {
			Check(t, os.RemoveAll(filepath.Join(n.StateDir(), name)))
		}
		n.restore(0, filepath.Join(filepath.Dir(archive), "node.backup"))
		n.checkFixture()
	}
}

func (n *node) checkFixture() {
	Check(n.t, n.Start())
	n.web.CloseIdleConnections()
	a := &app{node: n, name: "kept"}
	since := time.Now()
	Equal(n.t, "the wake", a.get("/").wokeFrom(), "stopped")
	Eventually(n.t, "the machine has had its file, its variable and its secret", func() (found bool) {
		Check(n.t, n.Client.Logs(n.t.Context(), a.name, client.LogQuery{Lines: 100}, func(line machine.LogLine) {
			found = found || line.Text == "hello plain sealed" && line.Time.After(since)
		}))
		return found
	})
	Equal(n.t, "events from before", len(a.events("launch")), 1)
	Contains(n.t, n.rouse("releases", "--app", "kept"), "v1", "complete")
	Contains(n.t, n.rouse("certs", "list"), "kept.example.com", "ready")
	Contains(n.t, n.rouse("tokens", "list"), "fixture")
	Contains(n.t, n.rouse("apps", "list"), "empty")
}

func (n *node) checkNewerIsRefused() {
	Check(n.t, n.Stop())
	for _, name := range []string{"machines.db", "cluster.db"} {
		path := filepath.Join(n.StateDir(), name)
		db, err := bolt.Open(path, 0o600, nil)
		Check(n.t, err)
		Check(n.t, errors.Join(db.Update(func(tx *bolt.Tx) error { return tx.Bucket([]byte("meta")).Put([]byte("format"), []byte("99")) }), db.Close()))
		before, _ := os.ReadFile(path)
		ErrorContains(n.t, n.Start(), path, "format 99", "run a newer release")
		after, _ := os.ReadFile(path)
		Equal(n.t, "untouched", bytes.Equal(before, after), true)
	}
}

func storeFixture(t *testing.T, to string) {
	Check(t, errors.Join(os.MkdirAll(filepath.Dir(to), 0o755), os.Mkdir(to, 0o755)))
	n := fixtureNode(t)
	dir := t.TempDir()
	Check(t, n.Start())
	own, err := selfsigned.New(100*365*24*time.Hour, "kept.example.com")
	Check(t, err)
	WriteFiles(t, dir, map[string]string{"app/rouse.toml": fixtureConfig, "app/greeting": "hello", "cert": own.Cert, "key": own.Key})
	for _, line := range []string{
		"deploy DIR/app", "secrets set KEY=sealed --app kept", "certs add kept.example.com --app kept --cert DIR/cert --key DIR/key",
		"tokens create read --name fixture --expiry 36500d", "apps create empty",
	} {
		n.rouse(strings.Fields(strings.ReplaceAll(line, "DIR", dir))...)
	}
	a := &app{node: n, name: "kept"}
	a.get("/")
	a.get("/")
	a.act("stop")
	n.rouse("backup", filepath.Join(to, "node.backup"))
	Check(t, n.Stop())
	Check(t, exec.Command("tar", "--owner=0", "--group=0", "-C", n.Dir, "-czf", filepath.Join(to, "directory.tar.gz"), "state").Run())
}
