//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

func TestProcessConforms(t *testing.T) {
	conform(t, machine.Process, driverFlags(t, machine.Process))
}

func TestContainerConforms(t *testing.T) {
	withDriver(t, machine.Container, func(flags []string) { conform(t, machine.Container, flags) })
}

func TestQEMUConforms(t *testing.T) {
	withDriver(t, machine.QEMU, func(flags []string) { conform(t, machine.QEMU, flags) })
}

func TestFirecrackerConforms(t *testing.T) {
	withFirecracker(t, func(flags []string) { conform(t, machine.Firecracker, flags) })
}

// subject is the one machine that a driver's checks share, since a boot is dear. Each
// check leaves it able to serve.
type subject struct {
	*app
	driver machine.Driver
	id     string
}

type check struct {
	name string
	run  func(subject)
}

// longOnVMs marks a check that costs a boot, which takes an emulated VM seconds of CPU.
func longOnVMs(run func(subject)) func(subject) {
	return func(s subject) {
		if s.driver.IsVM() {
			LongOnly(s.t)
		}
		run(s)
	}
}

var (
	everyDriver = []check{
		{"it has its variables, secrets and files", subject.hasVariables},
		{"orphans are reaped", subject.reapsOrphans},
		{"a command's bytes and exit code pass unchanged", longOnVMs(subject.runsCommands)},
		{"a command gets signals, and a terminal with its size", longOnVMs(subject.passesSignalsAndSizes)},
		{"a command whose client is lost never sees its input end", longOnVMs(subject.hangsUp)},
		{"files are copied in and out", subject.copiesFiles},
		{"a port is reached from outside", subject.forwardsPort},
		{"its processes and usage are shown", longOnVMs(subject.showsUsage)},
		{"it suspends itself through its socket", subject.suspendsItself},
		{"a one-off machine has input, a terminal and an exit code", longOnVMs(subject.attachesToJobs)},
		{"memory survives a suspend", subject.keepsMemory},
		{"it survives kill -9 of the daemon, and no output is lost", subject.outlivesDaemon},
		{"it outlasts a live upgrade, awake and asleep", subject.outlastsUpgrades},
		{"a stop is a signal, and files survive it", subject.stopsBySignal},
		{"one that ignores the signal is killed", longOnVMs(subject.isKilled)},
		{"an exit while the daemon is down is known, and restarted", longOnVMs(subject.exitsUnseen)},
		{"a killed supervisor leaves nothing", longOnVMs(subject.losesSupervisor)},
		{"cycles of sleep and wake leak nothing", subject.cycles},
		{"a missing program fails the deploy", longOnVMs(subject.refusesCommand)},
	}
	everySandbox = []check{
		{"its volume survives stop, extension, update and kill -9", longOnVMs(subject.keepsVolume)},
		{"its volume has snapshots, whatever is killed meanwhile", longOnVMs(subject.takesSnapshots)},
		{"its volume survives the restore of a lost log", longOnVMs(subject.isRestored)},
		{"it is killed at its memory limit", longOnVMs(subject.runsOutOfMemory)},
		{"it reaches the world, and not its neighbours", longOnVMs(subject.isFenced)},
	}
	containersOnly = []check{
		{"it is confined", subject.isConfined},
		{"what stays resident counts", subject.countsResident},
	}
	vmsOnly = []check{
		{"asleep, it has no process and no memory", subject.sleepsOnDisk},
		{"the clock is right after a resume", subject.knowsTheTime},
		{"a deleted or truncated snapshot means a boot", longOnVMs(subject.survivesBadSnapshots)},
		{"no snapshot is resumed twice", longOnVMs(subject.resumesOnce)},
		{"a request cancels a suspend, and kill -9 does not", longOnVMs(subject.cancelsSuspend)},
	}
)

const (
	sealed        = "correct-horse-battery"
	withExecCheck = "[checks.itself]\ntype = 'exec'\ncommand = ['./probe', 'tool', 'exists', 'probe']\ninterval = '1h'\ntimeout = '30s'\n"
	withFiles     = "[[files]]\nguest_path = '/etc/app/plain'\nraw_value = 'plain'\n[[files]]\nguest_path = '/etc/app/pem'\nsecret_name = 'PEM'\n"
)

func conform(t *testing.T, driver machine.Driver, flags []string) {
	checks := everyDriver
	more := ""
	if driver != machine.Process {
		checks = append(checks, everySandbox...)
		more = withVolume
		flags = append(flags, newWorld(t)...)
	}
	if driver == machine.Container {
		checks = append(checks, containersOnly...)
	} else if driver.IsVM() {
		checks = append(checks, vmsOnly...)
	}
	a := newNode(t, flags...).newProbe("probe", driver, more+withFiles+withExecCheck)
	a.rouse("secrets", "set", "--app", a.name, "KEY="+sealed, "PEM=c2VhbGVk")
	a.rouse("deploy", a.dir)
	m := a.machine()
	Equal(t, "the driver", m.Driver, driver)
	for _, c := range checks {
		if !t.Run(c.name, func(t *testing.T) { c.run(subject{a.in(t), driver, m.ID}) }) {
			output := a.output()
			t.Fatalf("the end of its output:\n%s", output[max(len(output)-1000, 0):])
		}
	}
	a.act(client.Suspend)
	a.rouse("machine", "destroy", m.ID, "--app", a.name)
	a.awaitHoldings(m.ID, holdings{})
	if _, err := os.Stat(machineDir(a.Node, m.ID)); err == nil {
		t.Error("the machine's directory is still there")
	}
}

func (s subject) dir() string { return machineDir(s.Node, s.id) }

func (s subject) hasVariables() {
	Contains(s.t, s.ask("env"), "FLY_MACHINE_ID="+s.id, "FLY_APP_NAME=probe", "FLY_REGION=local", "PORT=", "PATH=", "HOME=", "KEY="+sealed)
	s.wantNowhere("the secret", sealed)
	dir := map[bool]string{true: "etc/app/", false: "/etc/app/"}[s.driver == machine.Process]
	Equal(s.t, "its files", s.ask("read", dir+"plain")+" "+s.ask("read", dir+"pem"), "plain sealed")
	if strings.Contains(strings.Replace(s.ask("env"), "ROUSE_SOCKET=", "", 1), "ROUSE_") {
		s.t.Errorf("it has variables of the node's:\n%s", s.ask("env"))
	}
}

func (s subject) reapsOrphans() {
	pid, err := strconv.Atoi(s.ask("orphan"))
	Check(s.t, err)
	Eventually(s.t, "the orphan is no zombie", func() bool {
		return strings.Contains(s.ask("read", fmt.Sprintf("/proc/%d/stat", pid)), "no such file")
	})
}

func (s subject) keepsMemory() {
	s.wantMemory(func() {
		s.act(client.Suspend)
		Equal(s.t, "woke from", s.get("/").wokeFrom(), "suspended")
	})
}

func (s subject) outlivesDaemon() {
	const lines = 200
	s.wantMemory(func() {
		s.ask("chatter", "", fmt.Sprint(lines))
		s.restartNode(func() { time.Sleep(200 * time.Millisecond) }) // so that some lines come meanwhile
		s.act(client.Suspend)
		s.restartNode(func() {})
		Equal(s.t, "state", s.machine().State, machine.Suspended)
	})
	Eventually(s.t, "every line is logged", func() bool { return strings.Count(s.output(), " line ") >= lines })
	output := s.output()
	for n := 1; n <= lines; n++ {
		Equal(s.t, fmt.Sprint("copies of line ", n), strings.Count(output, fmt.Sprintf("%s line %d\n", []string{"stderr", "stdout"}[n%2], n)), 1)
	}
}

func (s subject) outlastsUpgrades() {
	s.wantMemory(func() {
		Check(s.t, s.Upgrade())
		s.act(client.Suspend)
		Check(s.t, s.Upgrade())
		Check(s.t, s.AwaitReplaced())
		Equal(s.t, "woke from", s.get("/").wokeFrom(), "suspended")
	})
}

func (s subject) stopsBySignal() {
	Equal(s.t, "the write", s.ask("write", "note", "kept"), "written")
	s.wantBoot(func() {
		exit := s.awaitExit(func() { s.act(client.Stop) })
		Equal(s.t, "the exit", fmt.Sprint(exit.Code, exit.RequestedStop), "0 true")
		Contains(s.t, s.output(), "stdout probe got interrupt")
	})
	Equal(s.t, "the file", s.ask("read", "note"), "kept")
}

func (s subject) isKilled() {
	s.ask("stubborn")
	exit := s.awaitExit(func() {
		s.ok(s.call(http.MethodPost, "/v1/apps/probe/machines/"+s.id+"/stop", `{"timeout":"200ms"}`))
	})
	Equal(s.t, "the exit", fmt.Sprint(exit.Code, exit.OOMKilled), "137 false")
}

func (s subject) exitsUnseen() {
	s.wantBoot(func() {
		exit := s.awaitExit(func() {
			supervisor := supervisorOf(s.t, s.dir())
			s.ask("exit", "", "3")
			s.restartNode(func() { Eventually(s.t, "the run has ended", func() bool { return ProcessState(supervisor) == "" }) })
		})
		Equal(s.t, "the exit", fmt.Sprint(exit.Code, exit.Restarting), "3 true")
	})
}

// steady returns what the machine holds once its supervisor has finished starting.
func (s subject) steady() holdings {
	s.count()
	Eventually(s.t, "the supervisor has settled", func() bool {
		_, err := os.Stat(filepath.Join(s.dir(), "control.sock"))
		return err == nil && (s.driver == machine.Process || holdingsOf(s.Node, s.id).cgroups > 0)
	})
	var held holdings
	Eventually(s.t, "its holdings stay the same", func() bool {
		before := held
		time.Sleep(200 * time.Millisecond)
		held = holdingsOf(s.Node, s.id)
		return held == before
	})
	return held
}

func (s subject) losesSupervisor() {
	before := s.steady()
	s.wantBoot(func() {
		exit := s.awaitExit(func() { Check(s.t, syscall.Kill(supervisorOf(s.t, s.dir()), syscall.SIGKILL)) })
		Contains(s.t, exit.Error, "supervisor was killed")
	})
	s.awaitHoldings(s.id, before)
}

// cycles has traffic just before each sleep. A VM's cycle is a new VMM, but no boot.
func (s subject) cycles() {
	before := s.steady()
	if s.driver != machine.Process && (before.interfaces != 1 || before.cgroups == 0) || before.processes < 2 || before.mounts != 0 ||
		s.driver == machine.Container && before.loopDevices != 2 {
		s.t.Fatalf("the count of holdings cannot be right: %+v", before)
	}
	for round := 0; round < Repetitions(10, 100) && !s.t.Failed(); round++ {
		s.wantMemory(func() { s.act(client.Suspend) })
		if !s.driver.IsVM() {
			s.wantBoot(func() { s.act(client.Stop) })
		}
	}
	s.awaitHoldings(s.id, before)
}

func (s subject) refusesCommand() {
	config, err := os.ReadFile(filepath.Join(s.app.dir, "rouse.toml"))
	Check(s.t, err)
	WriteFiles(s.t, s.app.dir, map[string]string{"broken.toml": strings.Replace(string(config), "./probe", "./absent", 1)})
	output, err := s.Rouse(s.t.Context(), "deploy", s.app.dir, "--config", filepath.Join(s.app.dir, "broken.toml")).CombinedOutput()
	ErrorContains(s.t, err, "exit status 1")
	Contains(s.t, string(output), "./absent does not exist", "Putting the previous version back")
	Equal(s.t, "the count", s.count(), 1)
}

func (s subject) keepsVolume() {
	size, _ := strconv.Atoi(s.ask("size", "/var/data"))
	if size < 900 || size > 1024 {
		s.t.Errorf("the volume has %d MiB, want a little under 1024", size)
	}
	s.ask("write", "/var/data/a", "before a snapshot")
	s.ask("write", "/scratch", "outside")
	s.act(client.Suspend)
	s.act(client.Stop) // which gives a VM no chance to write anything more
	s.ask("write", "/var/data/b", "before an update")
	s.restartNode(func() {})
	s.wantBoot(func() { s.rouse("volumes", "extend", s.volumes()[0].ID, "--size", "2", "--app", s.name) })
	size, _ = strconv.Atoi(s.ask("size", "/var/data"))
	Equal(s.t, "it has grown", size > 1800, true)
	s.wantBoot(func() { s.rouse("deploy", s.app.dir) })
	Equal(s.t, "the machine", s.machine().ID, s.id)
	Equal(s.t, "the volume's files", s.ask("read", "/var/data/a")+", "+s.ask("read", "/var/data/b"), "before a snapshot, before an update")
	Contains(s.t, s.ask("read", "/scratch"), "no such file")
}

func (s subject) runsOutOfMemory() {
	exit := s.awaitExit(func() { s.ask("hog") })
	Equal(s.t, "the exit", fmt.Sprint(exit.Code, exit.OOMKilled), "137 true")
	Contains(s.t, s.output(), "ran out of memory")
}

func (s subject) isConfined() {
	Contains(s.t, s.ask("read", "/proc/self/status"), "CapBnd:\t00000000000405fb", "NoNewPrivs:\t1", "Seccomp:\t2")
	Contains(s.t, s.ask("unshare"), "operation not permitted")
	Contains(s.t, s.ask("read", filepath.Join(s.StateDir(), "admin.token")), "no such file")
	Contains(s.t, s.ask("write", "/proc/sys/kernel/panic", "0"), "read-only")
	Contains(s.t, s.ask("write", "/dev/init", ""), "error")
	limits := map[string]string{"pids/pids.max": "4096", "cpu/cpu.cfs_quota_us": "100000", "memory/memory.limit_in_bytes": "268435456"}
	if _, err := os.Stat("/sys/fs/cgroup/cgroup.controllers"); err == nil {
		limits = map[string]string{"pids.max": "4096", "cpu.max": "100000 100000", "memory.max": "268435456"}
	}
	for file, want := range limits {
		Equal(s.t, file, s.ask("read", "/sys/fs/cgroup/"+file), want+"\n")
	}
}

func (s subject) usedMB() int {
	hosts, err := s.Client.Hosts(s.t.Context())
	Check(s.t, err)
	return hosts[0].Used.MemoryMB
}

// countsResident fills some memory, by way of /dev/shm, that only swap can free.
func (s subject) countsResident() {
	const fillMB = 32
	s.wantMemory(func() {
		Equal(s.t, "the write", s.ask("fill", "/dev/shm/ballast", fmt.Sprint(fillMB)), "written")
		s.act(client.Suspend)
		var info syscall.Sysinfo_t
		Check(s.t, syscall.Sysinfo(&info))
		if used := s.usedMB(); used < 1 || used >= 256 || (used < fillMB) != (info.Freeswap > 0) {
			s.t.Errorf("suspended, with %d bytes of swap free, it holds %d MB", info.Freeswap, used)
		}
	})
	Eventually(s.t, "it holds all of its memory again", func() bool { return s.usedMB() == 256 })
}
