//go:build linux

package hostd

import (
	"bytes"
	"context"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"rouse/internal/lab/testapp"
	. "rouse/internal/lab/testenv"
	"rouse/internal/lab/visitor"
	"rouse/internal/model/bundle"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

func TestMain(m *testing.M) {
	Main()
	testapp.Main()
	crashingDaemonMain()
	goleak.VerifyTestMain(m)
}

// idleGate is a gate with no requests. The e2e tests run the host with the real gate.
type idleGate struct{}

func (idleGate) Observe(machine.Status)                                   {}
func (idleGate) ObserveVolume(machine.Volume)                             {}
func (idleGate) Drain(context.Context, string, string)                    {}
func (idleGate) Reclaimable() machine.Resources                           { return machine.Resources{} }
func (idleGate) MakeRoom(context.Context, machine.Resources, string) bool { return false }

// testNode has room for sixteen machines of the default size.
var testNode = cluster.Node{
	Name:     "host-1",
	Region:   "ams",
	Host:     true,
	Drivers:  []machine.Driver{machine.Process},
	Capacity: machine.Cores(2, 4096),
	Labels:   map[string]string{"disk": "ssd"},
}

func testOptions(dir string, fault func(string) error) Options {
	return Options{
		Dir: dir, Node: testNode, Gate: idleGate{},
		Logger: slog.New(slog.DiscardHandler), Metrics: prometheus.NewRegistry(), fault: fault,
	}
}

func openHost(dir string, fault func(string) error) (*Host, error) {
	h, err := Open(testOptions(dir, fault))
	if err == nil {
		h.Recover()
	}
	return h, err
}

// fixture is a host with the real process driver and the test app's bundle.
type fixture struct {
	*Host
	t     *testing.T
	dir   string
	image string
	diary testapp.Diary
	fault atomic.Pointer[func(point string) error]
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	t.Parallel()
	root := TempDir(t)
	f := &fixture{t: t, dir: filepath.Join(root, "host"), diary: testapp.Diary(filepath.Join(root, "diary"))}
	f.open()
	t.Cleanup(func() {
		f.fault.Store(nil)
		if f.Host == nil {
			f.open()
		}
		for _, status := range f.List("app") {
			Check(t, f.Destroy(context.Background(), status.ID, true))
		}
		f.close()
	})
	f.image = f.upload(map[string]string{"greeting": "hello"})
	return f
}

func (f *fixture) open() {
	f.t.Helper()
	var err error
	f.Host, err = openHost(f.dir, func(point string) error {
		if fault := f.fault.Load(); fault != nil {
			return (*fault)(point)
		}
		return nil
	})
	Check(f.t, err)
}

func (f *fixture) close() {
	f.t.Helper()
	Check(f.t, f.Close())
	f.Host = nil
}

func (f *fixture) upload(files map[string]string) string { return upload(f.t, f.Host, files) }

func upload(t testing.TB, h *Host, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	WriteFiles(t, dir, files)
	Check(t, os.Symlink(Self(t), filepath.Join(dir, testapp.Command[0])))
	var packed bytes.Buffer
	_, err := bundle.Pack(&packed, dir)
	Check(t, err)
	image, err := h.AddBundle(t.Context(), &packed)
	Check(t, err)
	return image
}

func (f *fixture) config(env map[string]string) machine.Config {
	config := machine.Config{
		Image: f.image, Init: machine.Init{Cmd: testapp.Command},
		Env: map[string]string{"DIARY": string(f.diary)}, Services: []machine.Service{{}},
	}
	maps.Copy(config.Env, env)
	return config
}

// launch creates a machine and waits until it is ready.
func (f *fixture) launch(config machine.Config) string {
	f.t.Helper()
	status, err := f.Create(cluster.Order{App: "app", Config: config, Launch: true})
	Check(f.t, err)
	f.awaitReady(status.ID)
	return status.ID
}

func (f *fixture) await(id, what string, reached func(machine.Status) bool) machine.Status {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	status, err := f.Wait(ctx, id, reached)
	if err != nil {
		f.t.Fatalf("the machine is %s (last exit: %+v), and never became %s: %v", status.State, status.LastExit, what, err)
	}
	return status
}

func (f *fixture) awaitReady(id string) machine.Status {
	f.t.Helper()
	return f.await(id, "ready", func(s machine.Status) bool { return s.Ready() })
}

func (f *fixture) awaitState(id string, state machine.State) machine.Status {
	f.t.Helper()
	return f.await(id, string(state), func(s machine.Status) bool { return s.State == state })
}

// settled returns the status once recovery and every operation have finished.
func (f *fixture) settled(id string) (status machine.Status, err error) {
	err = f.command(context.Background(), id, func(m *machineActor) error {
		status = m.currentStatus()
		return nil
	})
	return status, err
}

func (f *fixture) get(id, path string) string {
	f.t.Helper()
	answer, err := visitor.Get(context.Background(), f.awaitReady(id).Addr, "app", path)
	Check(f.t, err)
	return answer.Body
}

func (f *fixture) pid(id string) int {
	f.t.Helper()
	pid, err := strconv.Atoi(f.get(id, "/pid"))
	Check(f.t, err)
	return pid
}

// exitWith makes the app at addr exit.
func exitWith(addr string, code int) {
	_, _ = visitor.Get(context.Background(), addr, "app", "/exit?code="+strconv.Itoa(code))
}

// history returns the types of a machine's events, oldest first.
func (f *fixture) history(id string) string {
	f.t.Helper()
	_, err := f.settled(id)
	Check(f.t, err)
	events, err := f.Events(id, 50)
	Check(f.t, err)
	var types []string
	for _, event := range slices.Backward(events) {
		types = append(types, event.Type)
	}
	return strings.Join(types, " ")
}

func (f *fixture) output(id string) (lines []string) {
	f.t.Helper()
	query := LogQuery{App: "app", Machine: id, Lines: 10_000}
	Check(f.t, f.Logs(context.Background(), query, func(batch []machine.LogLine) error {
		for _, line := range batch {
			lines = append(lines, line.Text)
		}
		return nil
	}))
	return lines
}

func (f *fixture) files(id string) []string {
	entries, _ := os.ReadDir(filepath.Join(f.dir, "machines", id))
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}
