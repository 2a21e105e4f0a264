//go:build linux

package e2e

import (
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"rouse/internal/client"
	"rouse/internal/lab/localnode"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

// driverFlags returns those that a node and `rouse doctor` take for the driver, or skips the test. A node with
// any but process changes its firewall, so it has to run inNamespace.
func driverFlags(t *testing.T, driver machine.Driver) []string {
	t.Helper()
	flags := []string{"--driver", string(driver)}
	if driver == machine.Process {
		return flags
	}
	Root(t)
	// TestMain has built rouse with this file. An emulated server has no sources, and the test that boots it has looked.
	if _, err := os.Stat("../hostd/internal/drivers/embedded/programs/rouse-init"); err != nil && os.Getenv(EmulatedVariable) == "" {
		Skip(t, "the guest init is not built: run `make init`")
	}
	flags = append(flags, "--dns", worldIP)
	FindProgram(t, "mke2fs")
	if driver == machine.Container {
		FindProgram(t, "runc")
		return flags
	}
	if driver == machine.QEMU {
		FindProgram(t, "qemu-system-x86_64")
		flags = append(flags, "--accel", "tcg")
	}
	return append(flags, "--kernel", GuestKernel(t))
}

// nodeFlags adds to driverFlags the room for VMs that each reserve a whole core: see configureProbe.
func nodeFlags(t *testing.T, driver machine.Driver) []string {
	t.Helper()
	flags := driverFlags(t, driver)
	if driver.IsVM() {
		return append(flags, "--cpus", "16")
	}
	return flags
}

// withDriver runs a test in a namespace, with the flags for its nodes.
func withDriver(t *testing.T, driver machine.Driver, test func(flags []string)) {
	flags := nodeFlags(t, driver)
	inNamespace(t, func() { test(flags) })
}

// newProbe writes the probe's directory. more follows the [http_service] line of its config.
func (n *node) newProbe(name string, driver machine.Driver, more string) *app {
	n.t.Helper()
	a := &app{node: n, name: name, dir: n.t.TempDir()}
	program, err := os.ReadFile(probe())
	Check(n.t, err)
	WriteFiles(n.t, a.dir, map[string]string{"probe": string(program)})
	a.configureProbe(driver, "./probe", more)
	return a
}

func (a *app) configureProbe(driver machine.Driver, command, more string) {
	isolation := map[machine.Driver]machine.Isolation{machine.Container: "container", machine.QEMU: "vm", machine.Firecracker: "vm"}[driver]
	size := ""
	if driver.IsVM() { // with the weight of a shared CPU, an emulated guest starves beside other tests
		size = "vm.cpu_kind = 'performance'\n"
	}
	WriteFiles(a.t, a.dir, map[string]string{"rouse.toml": fmt.Sprintf(
		"app = %q\nkill_timeout = '%s'\n%s[processes]\napp = %q\n[wake]\nbudget = '%s'\nisolation = %q\n[http_service]\n%s\n",
		a.name, Patience, size, command, 2*Patience, isolation, more)})
}

const withVolume = "[mounts]\nsource = 'data'\ndestination = '/var/data'\n"

// in returns the app for a subtest.
func (a *app) in(t *testing.T) *app {
	other := *a
	other.node = wrapNode(t, a.Node)
	return &other
}

// ask has the probe do something.
func (a *app) ask(what string, args ...string) string {
	a.t.Helper()
	args = append(args, "", "")
	return a.get("/" + what + "?" + url.Values{"a": {args[0]}, "b": {args[1]}}.Encode()).body
}

func (a *app) count() int {
	a.t.Helper()
	n, err := strconv.Atoi(a.ask("count"))
	Check(a.t, err)
	return n
}

// wantMemory checks that the probe is the same process after act.
func (a *app) wantMemory(act func()) {
	a.t.Helper()
	before := a.count()
	act()
	Equal(a.t, "the count in its memory", a.count(), before+1)
}

// wantBoot checks that the probe is a new process after act.
func (a *app) wantBoot(act func()) {
	a.t.Helper()
	a.count()
	act()
	Equal(a.t, "the count in its memory", a.count(), 1)
}

func (a *app) restartNode(meanwhile func()) {
	a.t.Helper()
	a.Kill()
	meanwhile()
	Check(a.t, a.Start())
}

// awaitExit returns the next exit after act.
func (a *app) awaitExit(act func()) machine.Exit {
	a.t.Helper()
	latest := func() (exit machine.Exit) {
		if exits := a.events("exit"); len(exits) > 0 {
			exit = *exits[0].Request.Exit
		}
		return exit
	}
	before := latest()
	act()
	Eventually(a.t, "the machine has exited", func() bool { return !latest().ExitedAt.Equal(before.ExitedAt) })
	return latest()
}

func (a *app) output() string {
	a.t.Helper()
	var text strings.Builder
	Check(a.t, a.Client.Logs(a.t.Context(), a.name, client.LogQuery{Lines: 10_000}, func(line machine.LogLine) {
		fmt.Fprintln(&text, line.Stream, line.Text)
	}))
	return text.String()
}

func machineDir(n *localnode.Node, id string) string {
	return filepath.Join(n.StateDir(), "machines", id)
}

func supervisorOf(t *testing.T, dir string) (pid int) {
	t.Helper()
	record, err := os.ReadFile(filepath.Join(dir, "run.json"))
	Check(t, err)
	_, rest, _ := strings.Cut(string(record), `"pid":`)
	_, err = fmt.Sscanf(rest, "%d", &pid)
	Check(t, err)
	return pid
}

// holdings counts what the kernel has for one machine of a node.
type holdings struct{ mounts, loopDevices, interfaces, cgroups, processes int }

func holdingsOf(n *localnode.Node, id string) (h holdings) {
	mounts, _ := os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", os.Getpid()))
	h.mounts = strings.Count(string(mounts), n.StateDir())
	backings, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, path := range backings {
		if file, _ := os.ReadFile(path); strings.Contains(string(file), n.StateDir()) {
			h.loopDevices++
		}
	}
	if _, err := net.InterfaceByName("r" + id); err == nil {
		h.interfaces++
	}
	_ = filepath.WalkDir("/sys/fs/cgroup", func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == "rouse-"+id {
			h.cgroups++
		}
		return nil
	})
	pids := map[int]bool{}
	for _, pid := range ProcessesUsing(machineDir(n, id)) {
		pids[pid] = true
	}
	members, _ := filepath.Glob("/proc/[0-9]*/cgroup")
	for _, path := range members {
		if groups, _ := os.ReadFile(path); strings.Contains(string(groups), "rouse-"+id) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			pids[pid] = true
		}
	}
	h.processes = len(pids)
	return h
}

func (a *app) awaitHoldings(id string, want holdings) {
	a.t.Helper()
	var got holdings
	defer func() { Equal(a.t, "what the kernel has for the machine", got, want) }()
	Eventually(a.t, "the machine holds no more and no less", func() bool { got = holdingsOf(a.Node, id); return got == want })
}
