package loadtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"rouse/internal/client"
	"rouse/internal/example"
	"rouse/internal/machine"
	"rouse/internal/netns"
	"rouse/loadtest/internal/floor"
)

// settle comes before each sample of a driver: it lets a stop, and the container that
// is made ahead after it, finish.
const settle = 500 * time.Millisecond

// Driver measures the first request to a sleeping container or VM, beside `runc run` or
// a bare restore by the same VMM. It needs root, and a network namespace of its own.
func Driver(ctx context.Context, opts Options) (Report, error) {
	driver := machine.Driver(opts.Driver)
	if driver != machine.Container && !driver.IsVM() {
		return nil, fmt.Errorf("the driver is %q: use container, firecracker or qemu", opts.Driver)
	}
	if err := errors.Join(opts.validate(), netns.Open()); err != nil {
		return nil, err
	}
	report := &driverReport{Scenario: "driver", Driver: driver, Rounds: opts.Rounds}
	b := &bench{flags: append([]string{"--driver", opts.Driver}, opts.NodeFlags...), image: true}
	return report, b.with(ctx, func(start func() error) error { return start() }, func(b *bench) error {
		wake := func(sleep client.Action, timing string) func() (time.Duration, error) {
			return func() (time.Duration, error) {
				if sleep != "" {
					if err := b.node.Client.Act(ctx, appName, b.machine, sleep); err != nil {
						return 0, err
					}
				}
				time.Sleep(settle - quiet)
				return request(ctx, b.node.HTTP, timing)
			}
		}
		samplers := []sampler{{&report.Warm, wake("", "")}}
		if driver.IsVM() {
			// The bare restore leaves the machine suspended, so both begin from one snapshot.
			return sampleInTurn(opts, append(samplers,
				sampler{&report.Floor, func() (time.Duration, error) { return b.restoreBare(ctx) }},
				sampler{&report.Suspended, wake("", "desc=suspended")}))
		}
		const port = "8080"
		runc, err := floor.NewRunc(b.dir, example.ImageCommand, []string{"PORT=" + port})
		if err != nil {
			return err
		}
		return sampleInTurn(opts, append(samplers,
			sampler{&report.Suspended, wake(client.Suspend, "desc=suspended")},
			sampler{&report.Floor, func() (time.Duration, error) { return runc.Run(ctx, settle, pinger("127.0.0.1:"+port)) }},
			sampler{&report.Stopped, wake(client.Stop, "desc=stopped")}))
	})
}

func pinger(addr string) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := ping(ctx, addr)
		return err
	}
}

// restoreBare finds the VMM and its files as an operator would.
func (b *bench) restoreBare(ctx context.Context) (time.Duration, error) {
	m, err := b.node.Client.Machine(ctx, appName, b.machine)
	if err != nil {
		return 0, err
	}
	vm := floor.VM{Tap: "r" + m.ID}
	memberships, _ := filepath.Glob("/proc/[0-9]*/cgroup")
	for _, path := range memberships {
		if groups, _ := os.ReadFile(path); strings.Contains(string(groups), "rouse-"+m.ID) {
			line, _ := os.ReadFile(filepath.Join(filepath.Dir(path), "cmdline"))
			vm.Args = strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")
		}
	}
	if err := b.node.Client.Act(ctx, appName, m.ID, client.Suspend); err != nil {
		return 0, err
	}
	for _, pattern := range []string{"qemu", "*/*/root"} {
		if dirs, _ := filepath.Glob(filepath.Join(b.node.StateDir(), "machines", m.ID, "sandbox", pattern)); len(dirs) == 1 {
			vm.Dir = dirs[0]
		}
	}
	if vm.Args == nil || vm.Dir == "" {
		return 0, errors.New("the machine's VMM or its snapshot was not found")
	}
	return vm.Restore(ctx, filepath.Join(b.dir, "bare"), settle, pinger(netip.AddrPortFrom(m.PrivateIP, 8080).String()))
}

type driverReport struct {
	Scenario  string         `json:"scenario"`
	Driver    machine.Driver `json:"driver"`
	Rounds    int            `json:"rounds"`
	Floor     latencies      `json:"floor"`
	Stopped   latencies      `json:"stopped,omitzero"`
	Warm      latencies      `json:"warm"`
	Suspended latencies      `json:"suspended"`
}

func (r *driverReport) WriteText(w io.Writer) {
	fmt.Fprintf(w, "driver %s: %d rounds, from a new connection to the whole answer\n\n", r.Driver, r.Rounds)
	if r.Driver.IsVM() {
		writeLatencies(w, "FIRST REQUEST", []namedLatencies{
			{"bare restore, no proxy", r.Floor}, {"to a suspended machine", r.Suspended}, {"to a running machine", r.Warm},
		})
		fmt.Fprintf(w, "\nAt the median, suspended takes %.2fx a bare restore.\n", r.Suspended.P50/r.Floor.P50)
		return
	}
	writeLatencies(w, "FIRST REQUEST", []namedLatencies{
		{"runc run, no proxy", r.Floor}, {"to a stopped machine", r.Stopped}, {"to a running machine", r.Warm}, {"to a suspended machine", r.Suspended},
	})
	fmt.Fprintf(w, "\nAt the median, stopped takes %.2fx `runc run`, and suspended is %+.2f ms on running.\n", r.Stopped.P50/r.Floor.P50, r.Suspended.P50-r.Warm.P50)
}
