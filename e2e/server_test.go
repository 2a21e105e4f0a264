//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"rouse/internal/base/version"
	"rouse/internal/client"
	"rouse/internal/lab/localnode"
	"rouse/internal/lab/netns"
	. "rouse/internal/lab/testenv"
	"rouse/internal/lab/testimage"
	"rouse/internal/model/machine"
)

// serversVariable names the directory that .ci/servers fills. `make test-server` sets it.
const serversVariable = "ROUSE_TEST_SERVERS"

// serverKind is what sets one server apart from the other.
type serverKind struct {
	suite string
	mtu   int
	// firewall is the name by which `rouse doctor` must know it.
	firewall string
	// adoptsFirstRelease is set if its systemd can start a node beside the containers of release 1.0.0.
	adoptsFirstRelease bool
}

func TestOnDebian12WithUfw(t *testing.T) {
	liveOnServer(t, serverKind{suite: "bookworm", mtu: 1500, firewall: "ufw"}, func(s *debianServer) {
		s.run("ufw allow ssh; ufw --force enable")
		s.run(fromGuide(t, "2. Open the firewall"))
	})
}

// dockerRules are the rules with which Docker's daemon closes forwarding at each boot.
const dockerRules = `[Unit]
Description=A forward policy like Docker's
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=sh -ec 'sysctl net.ipv4.ip_forward=1; iptables -N DOCKER-USER || true; iptables -I FORWARD -j DOCKER-USER; iptables -P FORWARD DROP'
[Install]
WantedBy=multi-user.target
`

func TestOnDebian13WithDockersForwardPolicyAndASmallMTU(t *testing.T) {
	liveOnServer(t, serverKind{suite: "trixie", mtu: 1450, firewall: "Docker's forward policy", adoptsFirstRelease: true}, func(s *debianServer) {
		s.put("/etc/systemd/system/docker.service", []byte(dockerRules))
		s.run("systemctl enable --now docker")
	})
}

// liveOnServer takes a server through all that an operator does to one. Its site is a web app that
// runs, and a Redis behind it that is often suspended. Each has a volume.
func liveOnServer(t *testing.T, kind serverKind, closeFirewall func(*debianServer)) {
	if os.Getenv(serversVariable) == "" {
		t.Skip("this takes minutes, and `make test-server` runs it")
	}
	Root(t)
	if !netns.Confined() {
		buildPackages(t)
	}
	inNamespace(t, func() {
		s := &servedSite{debianServer: newDebianServer(t, filepath.Join(os.Getenv(serversVariable), kind.suite), kind.mtu), serverKind: kind}
		closeFirewall(s.debianServer)
		for _, step := range []struct {
			name string
			take func()
		}{
			{"install by the guide", s.installByTheGuide},
			{"deploy", s.deployAll},
			{"reload systemd", s.reloadSystemd},
			{"restart and reload the node", s.restartAndReloadNode},
			{"start a node by hand", s.startByHand},
			{"begin again with the first release", s.beginWithFirstRelease},
			{"upgrade", s.upgrade},
			{"take a snapshot", s.takeSnapshot},
			{"reboot", s.rebootInOrder},
			{"cut the power", s.losePower},
		} {
			t.Log(time.Now().Format(time.TimeOnly), step.name)
			step.take()
			if t.Failed() {
				return
			}
		}
	})
}

var buildingPackages sync.Mutex

// buildPackages puts the .deb of today's code and that of the first release beside the programs, unless they are there.
func buildPackages(t *testing.T) {
	buildingPackages.Lock()
	defer buildingPackages.Unlock()
	if _, err := os.Stat(built("first")); err == nil {
		return
	}
	run(t, 0, exec.Command("../packaging/build", plainRouse(), built("today")))
	first := buildRelease(t, firstRelease)
	run(t, 0, exec.Command(filepath.Join(first, "../../packaging/build"), first, built("first")))
}

// fromGuide returns the first block of commands under a heading of the guide to setting up a cluster.
func fromGuide(t *testing.T, heading string) string {
	guide, err := os.ReadFile("../docs/guides/cluster.md")
	Check(t, err)
	block := regexp.MustCompile("(?s)\n## " + regexp.QuoteMeta(heading) + "\n.*?```sh\n(.*?)```").FindSubmatch(guide)
	if block == nil {
		t.Fatalf("the guide has no commands under %q", heading)
	}
	return string(block[1])
}

// servedSite is a server with Rouse and two apps on it.
type servedSite struct {
	*debianServer
	serverKind
	node    *node
	web, db *app
	// visits is the count that Redis must have.
	visits int
}

func (s *servedSite) copyPackage(release string) {
	debs, _ := filepath.Glob(built(release) + "/*.deb")
	Equal(s.t, "the packages of the release", len(debs), 1)
	deb, err := os.ReadFile(debs[0])
	Check(s.t, err)
	s.run("rm -f rouse_*.deb")
	s.put("/root/"+filepath.Base(debs[0]), deb)
}

func (s *servedSite) installByTheGuide() {
	s.copyPackage("today")
	s.run(fromGuide(s.t, "1. Install"))
	Contains(s.t, s.configureAndStart(), s.firewall+" stops")
	s.followDoctor()
}

// followDoctor runs the commands that `rouse doctor` advises, after which it must have no more advice.
func (s *servedSite) followDoctor() {
	var findings []machine.Finding
	Check(s.t, json.Unmarshal([]byte(s.run("rouse doctor --driver container --json")), &findings))
	for _, f := range findings {
		if f.Command != "" {
			s.t.Logf("%s: %s\n%s", f.Need, f.Found, f.Command)
			s.run(f.Command)
		}
	}
	s.wantNoRemedy()
}

func (s *servedSite) wantNoRemedy() {
	s.t.Helper()
	if report := s.run("rouse doctor --driver container"); strings.Contains(report, "fix:") {
		s.t.Errorf("rouse doctor still has advice:\n%s", report)
	}
}

// configureAndStart returns what the guide's last commands printed.
func (s *servedSite) configureAndStart() string {
	s.run(strings.Replace(fromGuide(s.t, "4. Configure the nodes"), "the key", "$(rouse keygen)", 1))
	s.put("/etc/rouse/node.toml", fmt.Appendf(nil, "dir = '/var/lib/rouse'\nregion = 'ams'\nbind = '%s:7946'\ndriver = 'container'\nhttp = ':80'\n", serverIP))
	s.run(fromGuide(s.t, "5. Start"))
	s.connect()
	return s.run(fromGuide(s.t, "6. Check"))
}

// connect waits for the node, and forwards its API through SSH, as the guide does.
func (s *servedSite) connect() {
	s.t.Helper()
	s.awaitNode()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Check(s.t, err)
	s.t.Cleanup(func() { _ = listener.Close() })
	tunnel := s.ssh
	go relay(listener, func() (net.Conn, error) { return tunnel.Dial("tcp", "127.0.0.1:4280") })
	remote := &localnode.Node{Command: []string{plainRouse()}, API: "http://" + listener.Addr().String(), HTTP: serverIP + ":80"}
	remote.Token = s.run("cat /var/lib/rouse/admin.token")
	remote.Client = client.New(remote.API, remote.Token)
	s.node = wrapNode(s.t, remote)
	for _, a := range []*app{s.web, s.db} {
		if a != nil {
			a.node = s.node
		}
	}
}

func (s *servedSite) awaitNode() {
	s.t.Helper()
	s.await("the node serves", func() bool {
		_, err := s.try("curl -fsS http://127.0.0.1:4280/readyz; test -s /var/lib/rouse/admin.token", nil)
		return err == nil
	})
}

func (s *servedSite) deployAll() {
	s.deployWeb()
	s.deployRedis()
	s.wantAllWell()
}

func (s *servedSite) deployWeb() {
	s.web = s.node.newProbe("web", machine.Container, "auto_stop_machines = 'off'\n[vm]\nmemory = '128mb'\n"+withVolume)
	s.node.rouse("deploy", s.web.dir, "--wait-timeout", Patience.String())
	Equal(s.t, "the write", s.web.ask("commit", "/var/data/kept", "kept"), "committed")
}

// deployRedis takes its image from a registry to which only the server's root has logged in. This Redis saves
// only as it exits, so its count shows whether it was stopped in order.
func (s *servedSite) deployRedis() {
	registry := testimage.NewRegistry(s.t)
	image := registry.Push("redis:1", redisImage(s.t))
	listener, err := s.ssh.Listen("tcp", registry.Host)
	Check(s.t, err)
	defer listener.Close()
	go relay(listener, func() (net.Conn, error) { return net.Dial("tcp", registry.Host) })
	login, err := os.ReadFile(strings.TrimPrefix(loggedIn(s.t, registry)[0], "DOCKER_CONFIG=") + "/config.json")
	Check(s.t, err)
	s.put("/root/.docker/config.json", login)

	s.db = &app{node: s.node, name: "db", dir: s.t.TempDir()}
	WriteFiles(s.t, s.db.dir, map[string]string{"rouse.toml": fmt.Sprintf("app = 'db'\nkill_timeout = '1m'\nvm.memory = '128mb'\n"+
		"wake = { public = false, allow_from = ['web'], idle = '1h', budget = '%s' }\n%s"+
		"[[services]]\ninternal_port = 6379\nauto_stop_machines = 'suspend'\nports = [{ port = 6379 }]\n", Patience, withVolume)})
	s.node.rouse("deploy", s.db.dir, "--image", image, "--wait-timeout", Patience.String())
	s.visits = 0
}

func redisImage(t *testing.T) v1.Image {
	root := t.TempDir()
	install(t, root, "bin/redis-server", FindProgram(t, "redis-server"))
	var files []testimage.Entry
	Check(t, fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(filepath.Join(root, path))
		files = append(files, testimage.File(path, string(content)))
		return err
	}))
	command := []string{"/bin/redis-server", "--dir", "/var/data", "--save", "86400 1", "--protected-mode", "no"}
	return testimage.Image(t, v1.Config{Cmd: command}, testimage.Layer(t, files...))
}

// wantAllWell checks the machines' limits, names, way out and data.
func (s *servedSite) wantAllWell() {
	s.t.Helper()
	Equal(s.t, "the file on the volume", s.web.ask("read", "/var/data/kept"), "kept")
	s.visits++
	Equal(s.t, "the count in Redis, by its private name", s.web.ask("incr", "db.internal:6379"), strconv.Itoa(s.visits))
	Equal(s.t, "a name outside", s.web.ask("lookup", "world.test"), worldIP)
	Equal(s.t, "the address that the world sees", s.web.ask("fetch", "world.test:80"), serverIP)
	Contains(s.t, s.web.ask("fetch", serverIP+":80", "none.localhost"), "unknown_host")
	s.wantLimits(s.web)
	s.wantLimits(s.db)
}

func (s *servedSite) wantLimits(a *app) {
	s.t.Helper()
	limits := s.run(`cd "$(find /sys/fs/cgroup -name rouse-` + a.machine().ID + `)"; grep -q . cgroup.procs; cat memory.max cpu.max`)
	Equal(s.t, "the limits of "+a.name, limits, fmt.Sprintf("%d\n100000 100000", 128<<20))
}

// wantSegmentsToFit checks the size of segment that a machine asks the world for.
func (s *servedSite) wantSegmentsToFit() {
	s.t.Helper()
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{})
	Check(s.t, err)
	defer listener.Close()
	asked := background(func() answer {
		return s.web.request("GET", fmt.Sprintf("/fetch?a=%s:%d", worldIP, listener.Addr().(*net.TCPAddr).Port), nil)
	})
	defer asked()
	Check(s.t, listener.SetDeadline(time.Now().Add(Patience)))
	conn, err := listener.AcceptTCP()
	Check(s.t, err)
	defer conn.Close()
	file, err := conn.File()
	Check(s.t, err)
	defer file.Close()
	segment, err := unix.GetsockoptInt(int(file.Fd()), unix.IPPROTO_TCP, unix.TCP_MAXSEG)
	Check(s.t, err)
	const headers = 20 + 20 + 12 // of IP and TCP, and TCP's timestamps
	Equal(s.t, "the largest packet that the world may send", segment+headers, s.mtu)
}

// wantSameProcess checks that the web app runs on through act, and that all is well after it.
func (s *servedSite) wantSameProcess(act func()) {
	s.t.Helper()
	born := s.web.ask("born")
	act()
	Equal(s.t, "the web app's process", s.web.ask("born"), born)
	s.wantAllWell()
}

func (s *servedSite) reloadSystemd() {
	s.wantSegmentsToFit()
	s.wantSameProcess(func() { s.run("systemctl daemon-reload; systemctl daemon-reexec") })
	exit := s.web.awaitExit(func() { s.web.ask("hog") })
	Equal(s.t, "the app was killed at its memory limit", exit.OOMKilled, true)
	s.wantAllWell()
	s.web.awaitExit(func() { s.run("systemctl stop rouse-machines.scope") })
	s.wantAllWell()
}

func (s *servedSite) mainPID() string {
	return s.run("systemctl show --property MainPID --value rouse")
}

func (s *servedSite) restartAndReloadNode() {
	s.wantSameProcess(func() {
		s.db.act(client.Suspend)
		s.run("systemctl restart rouse")
		s.awaitNode()
	})
	s.wantSameProcess(func() {
		old := s.mainPID()
		s.run("apt install --reinstall ./rouse_*.deb")
		if s.mainPID() == old {
			s.t.Error("the package's upgrade left the old process in place")
		}
		Contains(s.t, s.run("journalctl -u rouse"), "a new process has taken over")
	})
	Equal(s.t, "the times that systemd had to restart the node", s.run("systemctl show --property NRestarts --value rouse"), "0")
}

// startByHand has a node in an SSH session start a machine.
func (s *servedSite) startByHand() {
	const ownGroup = "cat /proc/self/cgroup"
	s.run("systemctl stop rouse")
	if log := s.run("journalctl -u rouse"); strings.Contains(log, "SIGKILL") {
		s.t.Errorf("after its reload, the node was not given time to stop:\n%s", log)
	}
	group := s.run(ownGroup)
	pid := s.run("set -a; . /etc/rouse/env; rouse node --config /etc/rouse/node.toml >node.log 2>&1 & echo $!")
	s.awaitNode()
	s.web.act(client.Restart)
	s.run("systemctl daemon-reload")
	s.wantAllWell()
	Equal(s.t, "the cgroup of the shell", s.run(ownGroup), group)
	s.wantSameProcess(func() {
		s.run(fmt.Sprintf("kill %s; tail --pid %[1]s -f /dev/null; systemctl start rouse", pid))
		s.awaitNode()
	})
}

func (s *servedSite) beginWithFirstRelease() {
	for _, a := range []*app{s.web, s.db} {
		Check(s.t, s.node.Client.DeleteApp(s.t.Context(), a.name))
	}
	s.run("apt purge -y rouse; rm -r /var/lib/rouse")
	s.await("nothing of Rouse is left", func() bool { return s.run("find /sys/fs/cgroup -name 'rouse-*'") == "" })
	s.copyPackage("first")
	s.run("apt install ./rouse_*.deb")
	s.configureAndStart()
	s.deployWeb()
}

func (s *servedSite) upgrade() {
	s.copyPackage("today")
	born := s.web.ask("born")
	s.run("apt install -o Dpkg::Options::=--force-confold ./rouse_*.deb")
	s.awaitNode()
	Contains(s.t, s.node.rouse("hosts"), version.Number)
	Equal(s.t, "the web app's process is the same", s.web.ask("born") == born, s.adoptsFirstRelease)
	s.followDoctor()
	s.deployRedis()
	s.wantSameProcess(func() {
		s.run("systemctl daemon-reload; systemctl restart rouse")
		s.awaitNode()
	})
}

// takeSnapshot leaves the web app's volume tracked. Its server has to outlast the node, and to return after the later boots.
func (s *servedSite) takeSnapshot() {
	s.web.snapshot()
	s.wantSameProcess(func() {
		s.run("systemctl restart rouse")
		s.awaitNode()
	})
	Equal(s.t, "a write after the restart", s.web.ask("commit", "/var/data/tracked", "tracked"), "committed")
}

func (s *servedSite) rebootInOrder() {
	s.db.act(client.Suspend)
	began := s.run("date +%s")
	s.reboot()
	s.connect()
	s.wantAllWell()
	s.wantNoRemedy()
	if log := s.run("journalctl --boot -1 --since @" + began); strings.Contains(log, "timed out") || !strings.Contains(log, "its machines are stopped") {
		s.t.Errorf("the shutdown was not in order:\n%s", log)
	}
}

func (s *servedSite) losePower() {
	Equal(s.t, "the write", s.web.ask("commit", "/var/data/last", "last"), "committed")
	s.cutPower()
	s.boot()
	s.connect()
	Equal(s.t, "the last file that was synced", s.web.ask("read", "/var/data/last"), "last")
	s.visits-- // Redis had saved at the reboot, and has lost the one count since
	s.wantAllWell()
	s.wantSegmentsToFit()
}
