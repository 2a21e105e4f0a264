package loadtest

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/client"
	"rouse/internal/lab/example"
	"rouse/internal/model/machine"
	"rouse/loadtest/internal/baseline"
	"rouse/loadtest/internal/harness"
	"rouse/loadtest/internal/loadgen"
)

// newBaselineSampler returns a sampler of how long the app's runtime alone takes to give a first
// response. The app must be on a local node.
func newBaselineSampler(ctx context.Context, h *harness.Harness, app harness.App) (sampler, error) {
	switch driver := app.Machine.Driver; {
	case driver.IsVM():
		series := h.Report.Series("floor", "a bare restore, no proxy")
		return sampler{series, func() (time.Duration, error) { return timeBareRestore(ctx, h, app) }}, nil
	case driver == machine.Container:
		series := h.Report.Series("floor", "runc run, no proxy")
		runc, err := baseline.NewRunc(h.Dir, example.ImageCommand, []string{"PORT=8080"})
		request := directRequest("127.0.0.1:8080", "")
		return sampler{series, func() (time.Duration, error) { return runc.Run(ctx, settleTime(h), request) }}, err
	}
	return sampler{h.Report.Series("floor", "a direct exec, no proxy"), func() (time.Duration, error) {
		tasks.Pause(ctx, settleTime(h))
		began := time.Now()
		kill, err := execExample(ctx, h.Executable)
		defer kill()
		return time.Since(began), err
	}}, nil
}

// directRequest returns a function that sends the example app one request, with no proxy in between.
func directRequest(addr, appName string) func(context.Context) error {
	return func(ctx context.Context) error {
		return loadgen.Once(ctx, loadgen.Edge{Addr: addr}, loadgen.App{Name: appName, Host: "localhost"}).Err()
	}
}

// execExample starts the example app as a child process, and returns once the app has answered a
// request. The app's output says when it listens, so no polling slows the baseline. The caller
// calls kill even after an error.
func execExample(ctx context.Context, executable string) (kill func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	cmd := exec.CommandContext(ctx, executable, example.Command)
	cmd.Env = []string{"PORT=0"}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return cancel, err
	}
	if err := cmd.Start(); err != nil {
		return cancel, err
	}
	kill = func() {
		cancel()
		_ = cmd.Wait() // the error only says that the process was killed
	}
	line, err := bufio.NewReader(output).ReadString('\n')
	if err != nil {
		return kill, fmt.Errorf("the example app did not listen: %w", err)
	}
	port := strings.TrimSpace(line[strings.LastIndexByte(line, ' '):])
	request := directRequest("127.0.0.1:"+port, "")
	return kill, request(ctx)
}

// timeBareRestore suspends a VM, and times a VMM of its own on a copy of the snapshot. It finds
// the VMM's command line and files as an operator would.
func timeBareRestore(ctx context.Context, h *harness.Harness, app harness.App) (time.Duration, error) {
	m := app.Machine
	vm := baseline.VM{Tap: "r" + m.ID, Args: findVMMArgs(ctx, m.ID)}
	if err := h.Act(ctx, app, client.Suspend); err != nil {
		return 0, err
	}
	sandbox := filepath.Join(h.FirstNode().StateDir(), "machines", m.ID, "sandbox")
	for _, pattern := range []string{"qemu", "*/*/root"} { // the second is Firecracker's jail
		if dirs, _ := filepath.Glob(filepath.Join(sandbox, pattern)); len(dirs) == 1 {
			vm.Dir = dirs[0]
		}
	}
	if vm.Args == nil || vm.Dir == "" {
		return 0, errors.New("the machine's VMM or its snapshot was not found")
	}
	request := directRequest(netip.AddrPortFrom(m.PrivateIP, 8080).String(), app.Name)
	return vm.Restore(ctx, filepath.Join(h.Dir, "bare"), settleTime(h), request)
}

// findVMMArgs returns the command line with which a machine's VMM would restore its next snapshot, or nil.
func findVMMArgs(ctx context.Context, machineID string) []string {
	var line []byte
	// A VMM joins its cgroup a moment after its guest has started.
	_ = harness.Retry(ctx, func() (err error) {
		line, err = os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", findVMM(machineID)))
		return err
	})
	if len(line) == 0 {
		return nil
	}
	text := strings.TrimSuffix(string(line), "\x00")
	// A clone of a template is saved to a file of its own, with only its devices in the state.
	if before, after, isClone := strings.Cut(text, "=template,share=off"); isClone {
		text = before + "=memory,share=on" + after + "\x00-global\x00migration.send-configuration=off"
	}
	return strings.Split(text, "\x00")
}

// findVMM returns the process in a machine's cgroup, or zero.
func findVMM(machineID string) (pid int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cgroup")
	for _, path := range paths {
		if cgroups, _ := os.ReadFile(path); strings.Contains(string(cgroups), "rouse-"+machineID) {
			pid, _ = strconv.Atoi(filepath.Base(filepath.Dir(path)))
		}
	}
	return pid
}
