package gate

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/wakeup/internal/admission"
)

// stackHost has one suspended machine of "app", whose stack also has "web".
type stackHost struct {
	*fakeHost
	stackWakes atomic.Int32
	inUse      atomic.Bool
}

var testStack = &machine.Stack{Name: "shop", Service: "app", Apps: []string{"app", "web"}}

func withStack(t *testing.T, portless bool, test func(*stackHost)) {
	withFakeHost(t, "a", func(s *machine.Service, _ *machine.Wake) {
		s.Autostop = machine.AutostopSuspend
		s.Portless = portless
	}, func(f *fakeHost) {
		h := &stackHost{fakeHost: f}
		h.gates.opts.WakeWith = func(string, []string) { h.stackWakes.Add(1) }
		h.gates.opts.OnLoad = func(_ string, load cluster.Load) { h.inUse.Store(load.InUse) }
		h.set("a", machine.Suspended, func(s *machine.Status) {
			spec := *s.Spec
			spec.Config.Stack = testStack
			s.Spec = &spec
			s.Booted = true
			s.Addr = "10.0.0.2:8080"
		})
		pause(10 * idle)
		test(h)
	})
}

// setWeb gives the gates news of a machine of the other app.
func (h *stackHost) setWeb(state machine.State, edit func(*cluster.Listing)) {
	config := machine.Config{Stack: testStack, Services: []machine.Service{{}}}
	listing := cluster.Listing{Spec: &machine.Spec{App: "web", Config: config}, Host: "far", Condition: machine.Condition{State: state}, HeardAt: time.Now()}
	edit(&listing)
	h.gates.SetMachines("web", []cluster.Listing{listing})
}

func inUse(m *cluster.Listing) { m.Load.InUse = true }
func unused(*cluster.Listing)  {}

func (h *stackHost) connectFromStack() Pass {
	pass, err := h.gate.Admit(context.Background(), admission.Ticket{Arrived: time.Now(), Budget: admission.NoBudget, FromStack: true})
	Check(h.t, err)
	return pass
}

func (h *stackHost) wantAfter(d time.Duration, state machine.State) {
	h.t.Helper()
	pause(d)
	Equal(h.t, "the state", h.status("a").State, state)
}

func TestAVisitorWakesTheStackAndKeepsItForTheIdleTime(t *testing.T) {
	withStack(t, false, func(h *stackHost) {
		pass := h.send().admitted()
		pause(5 * idle)
		Equal(h.t, "the wakes of the stack", h.stackWakes.Load(), 1)
		Equal(h.t, "in use during the request", h.inUse.Load(), true)
		pass.Release()
		h.wantAfter(idle*9/10, machine.Started)
		Equal(h.t, "in use within the idle time", h.inUse.Load(), true)
		h.wantAfter(idle, machine.Suspended)
		Equal(h.t, "in use afterwards", h.inUse.Load(), false)
	})
}

func TestAMachineStaysAwakeExactlyWhileItsStackIsBusy(t *testing.T) {
	for name, edit := range map[string]func(*cluster.Listing){
		"in use":  inUse,
		"booting": func(m *cluster.Listing) { m.Booting = true },
		"a job":   func(m *cluster.Listing) { m.Config.Services = nil },
	} {
		t.Run(name, func(t *testing.T) {
			withStack(t, true, func(h *stackHost) {
				h.setWeb(machine.Started, edit)
				Equal(h.t, "wanted", h.gate.JoinStackWake("it wakes with web"), true)
				h.wantAfter(100*idle, machine.Started)
				Equal(h.t, "in use", h.inUse.Load(), false)
				h.setWeb(machine.Suspended, unused)
				h.wantAfter(stopTime+time.Millisecond, machine.Suspended)
				Equal(h.t, "the wakes of the stack", h.stackWakes.Load(), 0)
			})
		})
	}
}

func TestAMachineOnALostHostKeepsNoStackAwake(t *testing.T) {
	withStack(t, true, func(h *stackHost) {
		h.setWeb(machine.Started, inUse)
		h.gate.JoinStackWake("")
		h.wantAfter(10*idle, machine.Started)
		h.gates.SetPeers([]cluster.Member{{Node: cluster.Node{Name: "far"}}})
		h.wantAfter(idle, machine.Suspended)
	})
}

func TestTheStacksOwnTrafficWakesAMachineAndDoesNotKeepIt(t *testing.T) {
	withStack(t, true, func(h *stackHost) {
		pass := h.connectFromStack()
		stream := pass.OpenStackStream(machine.Redis, func() { h.t.Error("the connection was closed") })
		Check(h.t, stream.ClientSends(h.t.Context(), []byte("BLPOP queue 0\r\n"))) // which is never answered
		h.wantAfter(2*idle, machine.Suspended)

		Check(h.t, stream.ClientSends(h.t.Context(), []byte("PING\r\n")))
		h.wantAfter(0, machine.Started)
		h.wantAfter(2*idle, machine.Suspended)
		Equal(h.t, "the wakes of the stack", h.stackWakes.Load(), 0)
		stream.Close()
		pass.Release()
	})
}

func TestNoDrainWaitsForAWorkerThatWaitsForItsNextJob(t *testing.T) {
	withStack(t, true, func(h *stackHost) {
		h.setWeb(machine.Started, inUse)
		for database, command := range map[machine.Database]string{machine.Redis: "*1\r\n$5\r\nBLPOP\r\n", "": "a long poll"} {
			stream := h.connectFromStack().OpenStackStream(database, func() {})
			Check(h.t, stream.ClientSends(h.t.Context(), []byte(command)))
		}
		Equal(h.t, "what a stop waits for at first", h.gates.InFlight("app", "a").Requests, 2)
		pause(2 * blockedAfter)
		Equal(h.t, "what it waits for later", h.gates.InFlight("app", "a").Requests, 1)
		h.set("a", machine.Suspending, nil)
		Equal(h.t, "what a suspend waits for", h.gates.InFlight("app", "a").Requests, 0)
	})
}

func TestMachinesThatWakeEachOtherShareOneDeadline(t *testing.T) {
	withStack(t, true, func(h *stackHost) {
		h.connectFromStack().Release()
		pause(idle / 2)
		h.setWeb(machine.Started, unused)
		h.wantAfter(idle*9/10, machine.Started)
		h.wantAfter(idle/5+stopTime, machine.Suspended)
	})
}

func TestAStartByTheOwnerIsAUseOfTheStack(t *testing.T) {
	withStack(t, true, func(h *stackHost) {
		h.set("a", machine.Starting, nil)
		h.set("a", machine.Started, nil)
		pause(idle / 2)
		Equal(h.t, "in use", h.inUse.Load(), true)
		Equal(h.t, "the wakes of the stack", h.stackWakes.Load(), 1)
		h.wantAfter(2*idle, machine.Suspended)
	})
}

func TestTheStackDoesNotWakeWhatHasRunToItsEnd(t *testing.T) {
	withStack(t, true, func(h *stackHost) {
		h.set("a", machine.Stopped, func(s *machine.Status) { s.LastExit = &machine.Exit{} })
		Equal(h.t, "wanted", h.gate.JoinStackWake(""), false)
		h.wantAfter(idle, machine.Stopped)

		h.set("a", machine.Stopped, func(s *machine.Status) { s.LastExit = &machine.Exit{RequestedStop: true} })
		Equal(h.t, "wanted after a stop", h.gate.JoinStackWake(""), true)
		h.wantAfter(2*bootTime, machine.Started)
	})
}

func TestOnlyTheTimeThatAServiceRunsCountsAgainstItsPorts(t *testing.T) {
	withStack(t, true, func(h *stackHost) {
		budget := h.status("a").Config.Wake.WithDefaults().Budget.Std()
		pause(2 * budget)
		h.setWeb(machine.Started, inUse)
		pass := h.connectFromStack()
		defer pass.Release()
		Equal(h.t, "may open ports after a long suspension", pass.Endpoint.MayStillOpenPorts(), true)
		pause(budget)
		Equal(h.t, "may open ports after running for the budget", pass.Endpoint.MayStillOpenPorts(), false)
	})
}
