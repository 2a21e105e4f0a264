// Package fake is a driver for tests, whose machines run no process. Each run is an HTTP
// server on loopback inside the test's own process, so health checks and the proxy reach it as
// they would a real machine. A contract test checks this driver and the process driver against
// the same cases. Tests outside hostd use it through package hostdtest.
package fake

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"rouse/hostd/internal/drivers/driver"
	"rouse/internal/model/imageref"
	"rouse/internal/model/machine"
)

// Behavior says what one run of a machine does. The zero value is a healthy app.
type Behavior struct {
	// Handler answers every request, health checks included. The default answers /env with
	// the machine's environment, and any other path with the machine's id.
	Handler http.Handler
	// Output is written to the machine's log when the run begins.
	Output []string
	// BootTime is how long the run answers every request with 503, so that it fails an HTTP check.
	BootTime time.Duration
	// NeverListen makes the run refuse every connection.
	NeverListen bool
	// ExitAtOnce ends the run with ExitCode as soon as it has begun.
	ExitAtOnce bool
	// ExitCode is the code with which the run exits, at once or on a signal.
	ExitCode int
	// IgnoreSignals keeps the run going until it is killed. Otherwise any signal ends it.
	IgnoreSignals bool
	// Usage is what the run is measured to use.
	Usage machine.Usage
	// LaunchError, if set, makes the launch fail.
	LaunchError error
}

// Driver implements driver.Driver. Its runs outlive a host, so a second host that is given the
// same Driver and directory adopts them. It is safe for concurrent use.
type Driver struct {
	behaviorOf func(*machine.Spec) Behavior

	mu     sync.Mutex
	latest map[string]*instance // each machine's newest run, by the machine's id
}

// New returns a Driver that calls behaviorOf at each launch. If behaviorOf is nil, every run is
// healthy. The caller ends the runs with KillAll.
func New(behaviorOf func(*machine.Spec) Behavior) *Driver {
	if behaviorOf == nil {
		behaviorOf = func(*machine.Spec) Behavior { return Behavior{} }
	}
	return &Driver{behaviorOf: behaviorOf, latest: map[string]*instance{}}
}

// Exit makes a machine's app exit by itself. It reports false if the machine is not running.
func (d *Driver) Exit(id string, code int) bool {
	d.mu.Lock()
	run := d.latest[id]
	d.mu.Unlock()
	return run != nil && run.end(machine.Exit{Code: code})
}

// KillAll ends every run.
func (d *Driver) KillAll() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, run := range d.latest {
		run.end(killed)
	}
}

// Reboot ends every run and forgets it, as a restart of the server would.
func (d *Driver) Reboot() {
	d.KillAll()
	d.mu.Lock()
	defer d.mu.Unlock()
	clear(d.latest)
}

// PinImage stands in for a registry: it adds a digest that follows from the image's name.
func (d *Driver) PinImage(image string) string {
	if _, pinned := imageref.Digest(image); pinned {
		return image
	}
	return fmt.Sprintf("%s@sha256:%x", image, sha256.Sum256([]byte(image)))
}

// Accept refuses what the process driver refuses: a plain process without a command.
func (d *Driver) Accept(config *machine.Config) error {
	if slices.Contains(config.Drivers(), machine.Process) && len(config.Init.Command()) == 0 {
		return machine.Errorf(machine.ErrInvalid, "the machine has no command: set [processes], or init.cmd in the API")
	}
	return nil
}

// Prepare makes the version's directory, and leaves it empty.
func (d *Driver) Prepare(_ context.Context, m driver.Machine) error {
	return os.MkdirAll(m.VersionDir(), 0o755)
}

// Launch implements driver.Driver.
func (d *Driver) Launch(_ context.Context, m driver.Machine, number uint64) (driver.Instance, error) {
	if run := d.find(m, number); run != nil {
		return run, nil
	}
	env, err := m.Environment(nil)
	if err != nil {
		return nil, err
	}
	_, releaseVolume, err := m.OpenVolume()
	if err != nil {
		return nil, err
	}
	run := newInstance(m, number, d.behaviorOf(m.Spec))
	run.releaseVolume = releaseVolume
	err = run.start(m.ID, env)

	d.mu.Lock()
	d.latest[m.ID] = run
	d.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return run, nil
}

// Launched implements driver.Driver.
func (d *Driver) Launched(m driver.Machine, number uint64) (bool, error) {
	return d.find(m, number) != nil, nil
}

// Adopt implements driver.Driver. A run that this Driver did not launch was lost in a reboot.
func (d *Driver) Adopt(_ context.Context, m driver.Machine, number uint64) (driver.Instance, error) {
	run := d.find(m, number)
	if run == nil {
		run = newInstance(m, number, Behavior{})
		run.end(machine.Exit{Code: -1, Error: "its server restarted", Interrupted: true})
	}
	return run, nil
}

// Expect has nothing to get ready.
func (d *Driver) Expect(driver.Machine, uint64, time.Time) {}

// Forget has nothing to free.
func (d *Driver) Forget(driver.Machine) error { return nil }

// Close leaves the runs going, and the Driver usable by another host.
func (d *Driver) Close() {}

// find returns nil unless the machine's newest run has the given number.
func (d *Driver) find(m driver.Machine, number uint64) *instance {
	d.mu.Lock()
	defer d.mu.Unlock()
	if run := d.latest[m.ID]; run != nil && run.number == number {
		return run
	}
	return nil
}
