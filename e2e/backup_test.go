//go:build linux

package e2e

import (
	"bytes"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

func (n *node) restore(code int, file string) string {
	n.t.Helper()
	return run(n.t, code, command(n.t, nil, "restore", file, "--dir", n.StateDir()))
}

func TestADamagedLogIsRestoredUnderRunningMachines(t *testing.T) {
	n := newNode(t)
	file := filepath.Join(t.TempDir(), "backup")
	kept := n.deploy("kept", settings{})
	changed := n.deploy("changed", settings{env: "VERSION = 1"})
	n.rouse("secrets", "set", "KEY=sealed", "--app", "kept")
	job := &api.RequestConfig{Config: kept.machine().Config}
	job.Services = nil
	job.Metadata = nil
	job.Restart.Policy = machine.RestartNo
	running, err := n.Client.CreateMachine(t.Context(), "kept", api.MachineRequest{Config: job})
	Check(t, err)
	Contains(t, n.rouse("backup", file), "Saved local")
	WriteFiles(t, n.StateDir(), map[string]string{"volumes/somebody-elses": "data"})
	reader, err := n.Rouse(t.Context(), "tokens", "create", "read").Output()
	Check(t, err)
	Equal(t, "a reader's backup", n.callAs(strings.TrimSpace(string(reader)), http.MethodGet, "/v1/backup", "").status, http.StatusForbidden)
	changed.configure(settings{env: "VERSION = 2"})
	n.rouse("deploy", changed.dir)
	later := n.deploy("later", settings{})
	laterID := later.machine().ID
	oldPID := kept.get("/pid").body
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
	Contains(t, n.restore(1, file), "machines.db is sound", "nothing was restored")

	Check(t, n.Start())
	n.web.CloseIdleConnections()
	kept.await(machine.Started) // unasked
	Contains(t, kept.get("/env").body, "KEY=sealed")
	Equal(t, "it is a new run", kept.get("/pid").body != oldPID, true)
	Contains(t, changed.get("/env").body, "VERSION=1") // whose files the later deploy had removed
	Equal(t, "the job", kept.machines()[1].ID+" "+string(kept.machines()[1].State), running.ID+" stopped")
	Check(t, os.Remove(filepath.Join(n.StateDir(), "volumes/somebody-elses")))
	Equal(t, "machines of the later app", len(later.machines()), 0)
	n.rouse("deploy", later.dir)
	later.get("/")
}

func TestAHostsLostDiskIsRestored(t *testing.T) {
	c := newCluster(t, "edge ams --roles edge", "host ams --roles host")
	file := filepath.Join(t.TempDir(), "backup")
	edge := c.nodes["edge"]
	host := c.nodes["host"]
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
	Check(t, edge.Stop())
	Contains(t, edge.restore(1, file), "is of node host", "belongs to edge")
	Check(t, edge.Start())
	loseDisk(host)
	Check(t, errors.Join(host.Start(), host.Stop())) // as a service manager would
	Contains(t, host.restore(1, file), "made anew")
	Check(t, os.RemoveAll(host.StateDir()))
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

func (s subject) isRestored() {
	file := filepath.Join(s.t.TempDir(), "backup")
	s.rouse("backup", file)
	s.ask("write", "/var/data/c", "after the backup")
	s.act(client.Suspend)
	s.restartNode(func() {
		Check(s.t, os.Remove(filepath.Join(s.StateDir(), "machines.db")))
		s.restore(0, file)
		s.awaitHoldings(s.id, holdings{})
	})
	Equal(s.t, "the volume's file", s.ask("read", "/var/data/c"), "after the backup")
}
