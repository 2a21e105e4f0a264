// Package hostdtest lets a test use a real hostd.Host whose machines run no process. Each run
// is an HTTP server on loopback, inside the test's own process, so health checks and the proxy
// work as usual. The test needs neither root nor hostd.Main, and no registry is ever asked.
//
// A node with the driver "process" runs uploaded directories, which must have a command. A node
// with the driver "container" runs images of any name.
package hostdtest

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"rouse/hostd"
	"rouse/hostd/internal/drivers/fake"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// Behavior says what one run of a machine does. The zero value is a healthy app, which answers
// /env with its environment and any other path with its machine's id.
type Behavior = fake.Behavior

// Driver is the value for hostd.Options.FakeDriver. Its runs outlive a host, so a second host
// with the same Driver and directory adopts them. Its method Exit(id, code) makes an app exit.
type Driver = fake.Driver

// NewDriver returns a Driver whose runs end with the test. At each launch it asks behaviorOf
// what the run is to do. If behaviorOf is nil, every run is healthy.
func NewDriver(t testing.TB, behaviorOf func(*machine.Spec) Behavior) *Driver {
	d := fake.New(behaviorOf)
	t.Cleanup(d.KillAll)
	return d
}

// Unhealthy returns the behavior of an app that listens, and answers every request with 503.
// Such an app fails an HTTP check and passes a TCP check.
func Unhealthy() Behavior {
	return Behavior{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusServiceUnavailable)
	})}
}

// Open returns a recovered Host that closes with the test. Options that are not set get defaults:
// a temporary directory, healthy machines, a gate without requests, and a node "host-1" in the
// region "local" with ample capacity and the drivers "process" and "container".
func Open(t testing.TB, opts hostd.Options) *hostd.Host {
	t.Helper()
	if opts.Dir == "" {
		opts.Dir = t.TempDir()
	}
	if opts.FakeDriver == nil {
		opts.FakeDriver = NewDriver(t, nil)
	}
	if opts.Node.Name == "" {
		opts.Node = cluster.Node{
			Name:     "host-1",
			Region:   "local",
			Host:     true,
			Drivers:  []machine.Driver{machine.Process, machine.Container},
			Capacity: machine.Cores(64, 64<<10),
		}
	}
	opts.Gate = cmp.Or[hostd.Gate](opts.Gate, idleGate{})
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	opts.Metrics = cmp.Or[prometheus.Registerer](opts.Metrics, prometheus.NewRegistry())

	host, err := hostd.Open(opts)
	if err != nil {
		t.Fatalf("open a host: %v", err)
	}
	t.Cleanup(func() {
		if err := host.Close(); err != nil {
			t.Errorf("close the host: %v", err)
		}
	})
	host.Recover()
	return host
}

// idleGate is a gate that has no requests, and stops no machine to make room.
type idleGate struct{}

func (idleGate) Observe(machine.Status)                                   {}
func (idleGate) ObserveVolume(machine.Volume)                             {}
func (idleGate) Drain(context.Context, string, string)                    {}
func (idleGate) Reclaimable() machine.Resources                           { return machine.Resources{} }
func (idleGate) MakeRoom(context.Context, machine.Resources, string) bool { return false }
