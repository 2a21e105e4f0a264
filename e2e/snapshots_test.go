//go:build linux

package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

// volumeServers returns the processes that serve the volumes in a node's directory.
func volumeServers(dir string) (pids []int) {
	commands, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range commands {
		var pid int
		command, _ := os.ReadFile(path)
		if _, err := fmt.Sscanf(path, "/proc/%d/", &pid); err == nil && strings.HasPrefix(string(command), "rouse-volume\x00"+dir) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func (a *app) snapshot() machine.Snapshot {
	a.t.Helper()
	return decode[machine.Snapshot](a.t, a.jsonOf("volumes", "snapshot", "data", "--app", a.name))
}

// jsonOf returns a command's standard output alone.
func (a *app) jsonOf(args ...string) string {
	a.t.Helper()
	var complaint bytes.Buffer
	cmd := a.Rouse(a.t.Context(), append(args, "--json")...)
	cmd.Stderr = &complaint
	output, err := cmd.Output()
	if err != nil {
		a.t.Fatalf("rouse %s: %v: %s", strings.Join(args, " "), err, &complaint)
	}
	return string(output)
}

// fileIn returns one of the files in a snapshot, whose file system it first checks.
func (a *app) fileIn(s machine.Snapshot, name string) string {
	a.t.Helper()
	restored := decode[api.Volume](a.t, a.jsonOf("volumes", "restore", s.ID, "--app", a.name))
	defer a.rouse("volumes", "destroy", restored.ID, "--app", a.name)
	path := filepath.Join(a.StateDir(), "volumes", restored.ID+".ext4")
	for _, args := range [][]string{{"-p", "-E", "journal_only"}, {"-fn"}} {
		if output, err := exec.Command(FindProgram(a.t, "e2fsck"), append(args, path)...).CombinedOutput(); err != nil {
			a.t.Errorf("snapshot %s is not sound: %v: %s", s.ID, err, output)
		}
	}
	content, err := exec.Command(FindProgram(a.t, "debugfs"), "-R", "cat /data/"+name, path).Output()
	Check(a.t, err)
	return string(content)
}

func (s subject) takesSnapshots() {
	Equal(s.t, "the servers of a volume without snapshots", len(volumeServers(s.StateDir())), 0)
	var taken []machine.Snapshot
	take := func() { taken = append(taken, s.snapshot()) }
	s.ask("write", "/var/data/s", "0")
	s.wantBoot(take)
	s.ask("write", "/var/data/s", "1")
	s.wantMemory(take)
	s.wantMemory(func() { s.restartNode(func() {}) })
	s.ask("write", "/var/data/s", "2")
	s.wantMemory(take)
	s.wantMemory(func() {
		s.act(client.Suspend)
		take()
		Equal(s.t, "the state after a snapshot", s.machine().State, machine.Suspended)
	})
	s.ask("write", "/var/data/s", "4")
	take()

	s.awaitExit(func() { Check(s.t, syscall.Kill(volumeServers(s.StateDir())[0], syscall.SIGKILL)) })
	Contains(s.t, s.output(), "the process that serves its volume has died")
	s.ask("write", "/var/data/s", "5")
	take()
	var contents string
	for _, snapshot := range taken {
		contents += s.fileIn(snapshot, "s")
		s.rouse("volumes", "snapshots", "destroy", snapshot.ID, "--app", s.name)
	}
	Equal(s.t, "the file in each snapshot", contents, "012245")
	s.act(client.Restart)
	Equal(s.t, "the file", s.ask("read", "/var/data/s"), "5")
	Eventually(s.t, "the volume has no server any more", func() bool { return len(volumeServers(s.StateDir())) == 0 })
}

func TestADrainMovesAVolumeAmidWritesWithNoFailedRequest(t *testing.T) {
	withDriver(t, machine.Container, func(flags []string) {
		host := " ams --roles host " + strings.Join(flags, " ")
		c := newCluster(t, "edge ams --roles edge", "one"+host, "two"+host)
		a := c.nodes["edge"].newProbe("db", machine.Container, withVolume)
		a.mustDeploy(nil)
		old := a.machine()
		var acknowledged atomic.Int64
		var stop atomic.Bool
		var writing sync.WaitGroup
		writing.Go(func() {
			for n := int64(0); !stop.Load() && !t.Failed(); n = acknowledged.Add(1) {
				a.ask("write", fmt.Sprint("/var/data/", n), fmt.Sprint(n))
			}
		})
		Contains(t, a.rouse("hosts", "drain", old.Host), "Requests were held for")
		before := acknowledged.Load()
		Eventually(t, "the new machine takes writes", func() bool { return acknowledged.Load() > before+1 })
		stop.Store(true)
		writing.Wait()

		Equal(t, "the machine has moved", a.machine().Host != old.Host && len(a.volumes()) == 1, true)
		for n := range acknowledged.Load() {
			Equal(t, "a file", a.ask("read", fmt.Sprint("/var/data/", n)), fmt.Sprint(n))
		}
		Eventually(t, "the old host has nothing", func() bool {
			files, _ := filepath.Glob(filepath.Join(c.nodes[old.Host].StateDir(), "volumes", "*"))
			return len(files)+len(volumeServers(c.nodes[old.Host].StateDir())) == 0
		})
		moved := a.machine()
		a.mustDeploy(nil)
		Equal(t, "the machine after a deploy", a.machine().ID, moved.ID)
	})
}

// startS3 runs SeaweedFS in the test's namespace, and returns the URL of a new bucket and the directory with its data.
func startS3(t *testing.T) (url, dir string) {
	dir = t.TempDir()
	WriteFiles(t, dir, map[string]string{"s3.json": `{"identities": [
		{"name": "rouse", "credentials": [{"accessKey": "access", "secretKey": "secret"}], "actions": ["Admin", "Read", "Write", "List"]}]}`})
	server := exec.Command(FindProgram(t, "weed"), "server", "-dir", dir, "-ip", "127.0.0.1", "-s3", "-s3.config", "s3.json", "-master.volumeSizeLimitMB", "64")
	server.Dir = dir
	server.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	Check(t, server.Start())
	t.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	url = "http://127.0.0.1:8333/backups"
	Eventually(t, "the bucket is made", func() bool {
		return exec.Command(FindProgram(t, "curl"), "-sf", "-X", http.MethodPut, "--aws-sigv4", "aws:amz:us-east-1:s3", "--user", "access:secret", url).Run() == nil
	})
	return url, dir
}

func TestAnEmptyClusterRestoresWhatAnotherLeftInTheBucket(t *testing.T) {
	LongOnly(t)
	FindProgram(t, "weed")
	withDriver(t, machine.Container, func(flags []string) {
		url, stored := startS3(t)
		flags = append(flags, "--bucket", url+"/cluster")
		const key = "a key of at least thirty-two characters"
		newCluster := func(secret, key string) *node {
			for name, value := range map[string]string{"AWS_ACCESS_KEY_ID": "access", "AWS_SECRET_ACCESS_KEY": secret, "ROUSE_BUCKET_KEY": key} {
				Check(t, os.Setenv(name, value)) //nolint:usetesting // the process is this parallel test's alone
			}
			return startNode(t, []string{binary(t)}, flags...)
		}
		scheduled := withVolume + "snapshot_retention = 7\n"
		a := newCluster("secret", key).newProbe("db", machine.Container, scheduled)
		a.mustDeploy(nil)
		Eventually(t, "the scheduled snapshot is taken", func() bool { return strings.Contains(a.rouse("status", "db"), "ago, in the bucket") })
		const text = "text that only the owner may read"
		a.ask("write", "/var/data/a", text)
		last := a.snapshot()
		a.rouse("apps", "destroy", "db", "--yes")
		Equal(t, "grep's exit code for the text in the server's files", fmt.Sprint(exec.Command("grep", "-rq", text, stored).Run()), "exit status 1")

		stranger := &app{node: newCluster("secret", key+"!"), name: "db"}
		Contains(t, stranger.rouse("volumes", "snapshots", "--app", "db"), last.ID, "encrypted with another ROUSE_BUCKET_KEY")
		locked := newCluster("wrong", key).newProbe("db", machine.Container, scheduled)
		locked.mustDeploy(nil)
		Eventually(t, "status says why there is no snapshot", func() bool {
			return strings.Contains(locked.rouse("status", "db"), "has failed: it could not be stored in the bucket")
		})
		Equal(t, "the metric for its alert", locked.metric(fmt.Sprintf(`rouse_volume_snapshot_overdue{app="db",volume=%q}`, locked.volumes()[0].ID)), 1)

		b := newCluster("secret", key).newProbe("db", machine.Container, withVolume)
		Contains(t, b.rouse("volumes", "restore", last.ID, "--app", "db"), "(data, 1 GB)")
		b.mustDeploy(nil)
		Equal(t, "the file", b.ask("read", "/var/data/a"), text)
		for _, s := range decode[[]machine.Snapshot](t, b.jsonOf("volumes", "snapshots", "--app", "db")) {
			b.rouse("volumes", "snapshots", "destroy", s.ID, "--app", "db")
		}
		listing, err := exec.Command("curl", "-sf", "--aws-sigv4", "aws:amz:us-east-1:s3", "--user", "access:secret", url+"?list-type=2").Output()
		Check(t, err)
		Contains(t, string(listing), "<KeyCount>0</KeyCount>")
	})
}
