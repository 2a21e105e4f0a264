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
	"strings"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/client"
	"rouse/internal/lab/example"
	"rouse/internal/model/machine"
	"rouse/loadtest/internal/baseline"
	"rouse/loadtest/internal/loadgen"
)

// floorOf returns what the app's runtime takes with no proxy. It has no series with a target.
func (t *trial) floorOf(ctx context.Context, a app) (sampler, error) {
	switch driver := a.machine.Driver; {
	case t.remote():
		return sampler{}, nil
	case driver.IsVM():
		return sampler{t.report.Series("floor", "a bare restore, no proxy"), func() (time.Duration, error) { return t.restoreBare(ctx, a) }}, nil
	case driver == machine.Container:
		runc, err := baseline.NewRunc(t.dir, example.ImageCommand, []string{"PORT=8080"})
		return sampler{t.report.Series("floor", "runc run, no proxy"), func() (time.Duration, error) {
			return runc.Run(ctx, t.quiet(), asker("127.0.0.1:8080", ""))
		}}, err
	}
	return sampler{t.report.Series("floor", "a direct exec, no proxy"), func() (time.Duration, error) {
		tasks.Pause(ctx, t.quiet())
		began := time.Now()
		end, err := t.execDirectly(ctx)
		defer end()
		return time.Since(began), err
	}}, nil
}

func asker(addr, name string) func(context.Context) error {
	return func(ctx context.Context) error {
		return loadgen.Once(ctx, loadgen.Edge{Addr: addr}, loadgen.App{Name: name, Host: "localhost"}).Err()
	}
}

// execDirectly runs the example app until it has answered. It learns that the app listens
// from its output, so no polling slows the floor.
func (t *trial) execDirectly(ctx context.Context) (end func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	program := exec.CommandContext(ctx, t.self, example.Command)
	program.Env = []string{"PORT=0"}
	output, err := program.StdoutPipe()
	if err == nil {
		err = program.Start()
	}
	if err != nil {
		return cancel, err
	}
	end = func() {
		cancel()
		_ = program.Wait() // it was killed
	}
	line, err := bufio.NewReader(output).ReadString('\n')
	if err != nil {
		return end, fmt.Errorf("the example app did not listen: %w", err)
	}
	return end, asker("127.0.0.1:"+strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), "")(ctx)
}

// restoreBare finds the VMM and its files as an operator would.
func (t *trial) restoreBare(ctx context.Context, a app) (time.Duration, error) {
	m := a.machine
	vm := baseline.VM{Tap: "r" + m.ID}
	memberships, _ := filepath.Glob("/proc/[0-9]*/cgroup")
	for _, path := range memberships {
		if groups, _ := os.ReadFile(path); strings.Contains(string(groups), "rouse-"+m.ID) {
			line, _ := os.ReadFile(filepath.Join(filepath.Dir(path), "cmdline"))
			vm.Args = strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")
		}
	}
	if err := t.act(ctx, a, client.Suspend); err != nil {
		return 0, err
	}
	for _, pattern := range []string{"qemu", "*/*/root"} {
		if dirs, _ := filepath.Glob(filepath.Join(t.node().StateDir(), "machines", m.ID, "sandbox", pattern)); len(dirs) == 1 {
			vm.Dir = dirs[0]
		}
	}
	if vm.Args == nil || vm.Dir == "" {
		return 0, errors.New("the machine's VMM or its snapshot was not found")
	}
	return vm.Restore(ctx, filepath.Join(t.dir, "bare"), t.quiet(), asker(netip.AddrPortFrom(m.PrivateIP, 8080).String(), a.Name))
}
