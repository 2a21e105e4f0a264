//go:build linux

package e2e

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"rouse/internal/machine"
	. "rouse/internal/testenv"
)

func (n *node) restore(code int, file string) string {
	n.t.Helper()
	return run(n.t, code, command(n.t, nil, "restore", file, "--dir", n.StateDir()))
}

func TestADamagedLogIsRestoredUnderRunningMachines(t *testing.T) {
	n, file := newNode(t), filepath.Join(t.TempDir(), "backup")
	kept, changed := n.deploy("kept", settings{}), n.deploy("changed", settings{env: "VERSION = 1"})
	n.rouse("secrets", "set", "KEY=sealed", "--app", "kept")
	Contains(t, n.rouse("backup", file), "Saved local")
	reader, err := n.Rouse(t.Context(), "tokens", "create", "read").Output()
	Check(t, err)
	Equal(t, "a reader's backup", n.callAs(strings.TrimSpace(string(reader)), http.MethodGet, "/v1/backup", "").status, http.StatusForbidden)
	changed.configure(settings{env: "VERSION = 2"})
	n.rouse("deploy", changed.dir)
	later := n.deploy("later", settings{})
	laterID, oldPID := later.machine().ID, kept.get("/pid").body
	Contains(t, n.restore(1, file), "stop that node first")

	n.Kill()
	log := filepath.Join(n.StateDir(), "machines.db")
	Check(t, os.Truncate(log, 5000))
	ErrorContains(t, n.Start(), "is damaged", "rouse restore")
	good, err := os.ReadFile(file)
	Check(t, err)
	for problem, content := range map[string][]byte{
		"cut short": good[:len(good)-3], "format 2": bytes.Replace(good, []byte("backup 1"), []byte("backup 2"), 1), "not what": []byte("text"),
	} {
		Check(t, os.WriteFile(file+".bad", content, 0o600))
		Contains(t, n.restore(1, file+".bad"), problem)
	}
	Contains(t, n.restore(0, file), "cluster.db is sound", "machines.db was restored", "machines.db.damaged-", laterID+" is newer than the backup")
	Equal(t, "processes that are left", len(ProcessesUsing(n.StateDir())), 0)
	Contains(t, n.restore(0, file), "machines.db is sound")

	Check(t, n.Start())
	n.web.CloseIdleConnections()
	kept.await(machine.Started) // unasked
	Contains(t, kept.get("/env").body, "KEY=sealed")
	Equal(t, "it is a new run", kept.get("/pid").body != oldPID, true)
	Contains(t, changed.get("/env").body, "VERSION=1") // whose files the later deploy had removed
	Equal(t, "machines of the later app", len(later.machines()), 0)
	n.rouse("deploy", later.dir)
	later.get("/")
}

func TestAHostsLostDiskIsRestored(t *testing.T) {
	c, file := newCluster(t, "edge ams --roles edge", "host ams --roles host"), filepath.Join(t.TempDir(), "backup")
	edge, host := c.nodes["edge"], c.nodes["host"]
	a := edge.deploy("app", settings{})
	edge.rouse("secrets", "set", "KEY=sealed", "--app", "app")
	edge.rouse("apps", "create", "deleted")
	edge.rouse("machine", "stop", a.machine().ID, "--app", "app")
	host.rouse("backup", file)
	Check(t, edge.Client.DeleteApp(t.Context(), "deleted"))
	loseDisk := func(n *node) {
		n.Kill()
		Check(t, os.RemoveAll(n.StateDir()))
	}
	loseDisk(host)
	Contains(t, host.restore(0, file), "cluster.db was restored", "machines.db was restored")
	Check(t, c.Start(t.Context()))
	Contains(t, a.get("/env").body, "KEY=sealed") // with the edge's copy of its files
	host.awaitSQL("SELECT name FROM apps", "app")

	edge.rouse("machine", "stop", a.machine().ID, "--app", "app")
	loseDisk(host)
	Check(t, os.RemoveAll(filepath.Join(edge.StateDir(), "images", "blobs")))
	Check(t, os.Mkdir(filepath.Join(edge.StateDir(), "images", "blobs"), 0o700))
	host.restore(0, file)
	Check(t, c.Start(t.Context()))
	Contains(t, a.request(http.MethodGet, "/", nil).body, "deploy the app again")
	edge.rouse("deploy", a.dir)
	Contains(t, a.get("/env").body, "KEY=sealed")
}
