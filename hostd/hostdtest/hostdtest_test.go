package hostdtest

import (
	"context"
	"errors"
	"os/exec"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"rouse/hostd"
	. "rouse/internal/lab/testenv"
	"rouse/internal/lab/visitor"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// create launches a machine with an HTTP check, which is not restarted.
func create(t *testing.T, host *hostd.Host, name string) (machine.Status, error) {
	t.Helper()
	image, err := host.PinImage(t.Context(), "registry.invalid/app:v1")
	Check(t, err)
	config := machine.Config{
		Image:    image,
		Services: []machine.Service{{Checks: []machine.Check{{Type: "http", Path: "/"}}}},
		Restart:  machine.Restart{Policy: machine.RestartNo},
	}
	return host.Create(cluster.Order{App: "app", Name: name, Config: config, Launch: true})
}

func await(t *testing.T, host *hostd.Host, id string, reached func(machine.Status) bool) machine.Status {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	status, err := host.Wait(ctx, id, reached)
	if err != nil {
		t.Fatalf("machine %s is %s, with the checks %v: %v", status.Name, status.State, status.Checks, err)
	}
	return status
}

func ready(s machine.Status) bool { return s.Ready() }

func checkSays(text string) func(machine.Status) bool {
	return func(s machine.Status) bool { return !s.Ready() && strings.Contains(s.Checks[0].Output, text) }
}

func failedWith(code int) func(machine.Status) bool {
	return func(s machine.Status) bool { return s.State == machine.Failed && s.LastExit.Code == code }
}

func TestTheHostSeesEachBehavior(t *testing.T) {
	cases := map[string]struct {
		behavior Behavior
		reached  func(machine.Status) bool
	}{
		"healthy":       {Behavior{}, ready},
		"unhealthy":     {Unhealthy(), checkSays("answered 503")},
		"not-listening": {Behavior{NeverListen: true}, checkSays("nothing listens")},
		"crashing":      {Behavior{ExitAtOnce: true, ExitCode: 3}, failedWith(3)},
		"unlaunchable":  {Behavior{LaunchError: errors.New("no such program")}, failedWith(-1)},
	}
	driver := NewDriver(t, func(spec *machine.Spec) Behavior { return cases[spec.Name].behavior })
	host := Open(t, hostd.Options{FakeDriver: driver})
	for name, c := range cases {
		status, err := create(t, host, name)
		Equal(t, name+" fails to launch", errors.Is(err, machine.ErrLaunch), name == "unlaunchable")
		await(t, host, status.ID, c.reached)
	}
}

func TestASecondHostAdoptsTheRuns(t *testing.T) {
	driver := NewDriver(t, nil)
	opts := hostd.Options{Dir: t.TempDir(), FakeDriver: driver}
	var before machine.Status
	t.Run("the first host", func(t *testing.T) {
		host := Open(t, opts)
		created, err := create(t, host, "web")
		Check(t, err)
		before = await(t, host, created.ID, ready)
	})

	host := Open(t, opts)
	Equal(t, "address", await(t, host, before.ID, ready).Addr, before.Addr)
	answer, err := visitor.Get(t.Context(), before.Addr, "app", "/")
	Check(t, err)
	Equal(t, "answer", answer.Body, before.ID)

	Equal(t, "the app was running", driver.Exit(before.ID, 7), true)
	await(t, host, before.ID, failedWith(7))
}

func TestTheBinaryDoesNotLinkTheFakeDriver(t *testing.T) {
	linked, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "rouse/cmd/rouse").Output()
	Check(t, err)
	Contains(t, string(linked), "rouse/hostd/internal/drivers/process\n")
	Equal(t, "the fake is linked", strings.Contains(string(linked), "rouse/hostd/internal/drivers/fake"), false)
}
