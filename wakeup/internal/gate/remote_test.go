package gate

import (
	"errors"
	"testing"
	"time"

	"rouse/wakeup/internal/admission"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// remoteMachine is a running machine on another host, with the config of the gate's.
func (h *fakeHost) remoteMachine(age time.Duration, load cluster.Load) cluster.Listing {
	spec := *h.status("a").Spec
	spec.ID = "other"
	spec.CreatedAt = spec.CreatedAt.Add(-age)
	return cluster.Listing{Spec: &spec, Condition: machine.Condition{State: machine.Started, Ready: true}, Load: load}
}

func (h *fakeHost) setRemote(remote ...cluster.Listing) {
	h.gate.SetRemoteMachines(remote)
	pause(0)
}

// trickle sends so many requests at once, every tenth of an idle time.
func (h *fakeHost) trickle(atOnce int, d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); pause(idle / 10) {
		var passes []Pass
		for range atOnce {
			if pass, ok := h.gate.TryAdmit(admission.NeedRoom, admission.Want{}); ok {
				passes = append(passes, pass)
			}
		}
		for _, pass := range passes {
			pass.Release()
		}
	}
}

func TestOnlyOlderMachinesFreeAMachineFromTheMinimum(t *testing.T) {
	withFakeHost(t, "a", func(s *machine.Service, _ *machine.Wake) { s.MinMachinesRunning = 1 }, func(h *fakeHost) {
		h.boot("a")
		h.setRemote(h.remoteMachine(-time.Hour, cluster.Load{}))
		pause(5 * idle)
		h.wantCalls("")
		h.setRemote(h.remoteMachine(time.Hour, cluster.Load{}))
		h.wantCalls("stop a")
	})
}

func TestTheLeastBusySurplusMachineSleeps(t *testing.T) {
	for name, c := range map[string]struct {
		here  int
		other cluster.Load
		want  string
	}{
		"it is the least busy":         {3, cluster.Load{Measured: true, Peak: 4}, "stop a"},
		"the other is less busy":       {5, cluster.Load{Measured: true, Peak: 4}, ""},
		"one could not carry both":     {10, cluster.Load{Measured: true, Peak: 11}, ""},
		"the other is not measured":    {3, cluster.Load{}, ""},
		"the other is already surplus": {3, cluster.Load{Measured: true, Peak: 4, ScalingDown: true}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			withFakeHost(t, "a", nil, func(h *fakeHost) {
				h.boot("a")
				pause(bootTime)
				h.setRemote(h.remoteMachine(time.Hour, c.other))
				h.trickle(c.here, 3*idle)
				h.wantCalls(c.want)
			})
		})
	}
}

func TestTwoHostsNeverBothFindTheirMachineSurplus(t *testing.T) {
	withFakeHost(t, "a", nil, func(h *fakeHost) {
		h.boot("a")
		pause(bootTime)
		// The load of both falls, and the news of the other's comes late.
		h.setRemote(h.remoteMachine(-time.Hour, cluster.Load{Measured: true, Peak: 15}))
		h.trickle(15, idle*9/10)
		pause(idle / 5)
		h.trickle(1, idle)
		h.setRemote(h.remoteMachine(-time.Hour, cluster.Load{Measured: true, Peak: 1}))
		h.trickle(1, 2*idle)
		h.wantCalls("")
	})
}

func TestABackgroundWakeTakesNoShareOfTheMachineThatItWakes(t *testing.T) {
	withFakeHost(t, "ab", func(s *machine.Service, _ *machine.Wake) { s.Concurrency.SoftLimit = 1 }, func(h *fakeHost) {
		for range 3 {
			go func() {
				if pass, err := h.gate.Admit(h.t.Context(), admission.Ticket{Arrived: time.Now(), Budget: admission.NoBudget, Need: admission.NeedWake, Background: true}); err == nil {
					pass.Release()
				}
			}()
		}
		pause(bootTime / 2)
		first := h.send()
		h.wantCalls("wake a")
		first.admitted().Release()
	})
}

func TestASurplusMachineFinishesItsRequestsAndCanBeUsedAgain(t *testing.T) {
	withFakeHost(t, "a", nil, func(h *fakeHost) {
		stream := h.send().admitted()
		h.setRemote(h.remoteMachine(time.Hour, cluster.Load{Measured: true, Peak: 4}))
		pause(2 * idle)
		_, ok := h.gate.TryAdmit(admission.NeedRoom, admission.Want{})
		Equal(t, "it takes new requests", ok, false)
		h.send().admitted().Release()
		pause(3 * idle)
		h.wantCalls("wake a")
		stream.Release()
		h.wantCalls("wake a, stop a")
	})
}

func TestDisuseDestroysAPlacedMachineButNeverTheOldest(t *testing.T) {
	withFakeHost(t, "a", func(_ *machine.Service, w *machine.Wake) { w.DestroyAfter = machine.Duration(time.Hour) }, func(h *fakeHost) {
		h.set("a", machine.Stopped, func(s *machine.Status) { s.OnDemand = true })
		pause(2 * time.Hour)
		h.wantCalls("")
		h.send().admitted().Release()
		h.setRemote(h.remoteMachine(time.Hour, cluster.Load{}))
		pause(time.Hour)
		h.wantCalls("wake a, stop a")
		pause(2 * idle)
		h.wantCalls("wake a, stop a, expire a")
	})
}

func TestRoomIsMadeOnlyIfItSuffices(t *testing.T) {
	withFakeHost(t, "abc", func(_ *machine.Service, w *machine.Wake) { w.Idle = machine.Duration(time.Hour) }, func(h *fakeHost) {
		for _, id := range []string{"c", "b", "a"} {
			h.boot(id)
			pause(bootTime)
		}
		inUse := h.send().admitted()
		Equal(t, "reclaimable at once", h.gates.Reclaimable().MemoryMB, 0)
		pause(minIdleToEvict)
		Equal(t, "reclaimable once settled", h.gates.Reclaimable().MemoryMB, 512)
		Equal(t, "room for too much", h.gates.MakeRoom(h.t.Context(), machine.Resources{MemoryMB: 513}, ""), false)
		h.wantCalls("")
		Equal(t, "room for one", h.gates.MakeRoom(h.t.Context(), machine.Resources{MemoryMB: 200}, ""), true)
		h.wantCalls("stop c")
		inUse.Release()
	})
}

func TestNeedsThatCannotBeMetAreRefusedAtOnceWithTheStanding(t *testing.T) {
	withFakeHost(t, "a", func(s *machine.Service, _ *machine.Wake) {
		s.Concurrency = machine.Concurrency{SoftLimit: 1, HardLimit: 2}
	}, func(h *fakeHost) {
		refused := func(need admission.Need, want admission.Standing) {
			t.Helper()
			began := time.Now()
			_, err := h.gate.Admit(h.t.Context(), admission.Ticket{Arrived: began, Budget: admission.NoBudget, Need: need})
			if refusal, ok := errors.AsType[*admission.Refusal](err); !ok || refusal.Standing != want || time.Since(began) > 0 {
				t.Errorf("need %d: got %+v after %s, want standing %07b at once", need, refusal, time.Since(began), want)
			}
		}
		refused(admission.NeedRoom, admission.Wakeable|admission.Waitable)
		h.wantCalls("")

		h.wakeErr = machine.ErrNoRoom
		refused(admission.NeedWake, admission.NoRoomToWake)
		h.wakeErr = nil
		pause(wakeRetry)

		first := h.send()
		refused(admission.NeedWake, admission.Booting|admission.Waitable)
		defer first.admitted().Release()
		refused(admission.NeedSpare, admission.BelowHardLimit|admission.Waitable)
		refused(admission.NeedWake, admission.BelowHardLimit|admission.Waitable)
		defer h.send().admitted().Release()
		refused(admission.NeedRoom, admission.Waitable)
	})
}
