package gate

import (
	"context"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

var oneMachine = machine.Resources{MemoryMB: 256}

func TestAGateThatHasLostItsMachinesSetsNoTimer(t *testing.T) {
	withFakeHost(t, "a", func(s *machine.Service, _ *machine.Wake) { s.Autostop = machine.AutostopOff }, func(h *fakeHost) {
		h.boot("a")
		h.setRemote(h.remoteMachine(time.Hour, cluster.Load{}), h.remoteMachine(2*time.Hour, cluster.Load{}))
		pause(2 * idle)
		h.set("a", machine.Destroyed, nil)
		Equal(t, "the timer was set", h.gate.timer.Stop(), false)
	})
}

// stubbornHost has a machine "a" that takes five minutes to stop.
type stubbornHost struct{ *fakeHost }

func (h stubbornHost) Sleep(ctx context.Context, id string, epoch uint64, how machine.Autostop) error {
	if id == "a" {
		time.Sleep(5 * time.Minute)
	}
	return h.fakeHost.Sleep(ctx, id, epoch, how)
}

func TestAMachineThatIsSlowToStopHoldsUpNoWake(t *testing.T) {
	withFakeHost(t, "ab", func(_ *machine.Service, w *machine.Wake) { w.Idle = machine.Duration(time.Hour) }, func(h *fakeHost) {
		h.gates.SetHost(stubbornHost{h})
		for _, id := range []string{"a", "b"} {
			h.boot(id)
			pause(2 * minIdleToEvict)
		}
		began := time.Now()
		for h.status("b").State != machine.Stopped {
			Equal(t, "there is hope of room", h.gates.MakeRoom(h.t.Context(), oneMachine, ""), true)
		}
		Equal(t, "the wait for room", time.Since(began), time.Second+stopTime)

		for h.gates.MakeRoom(h.t.Context(), oneMachine, "") {
			continue
		}
		Equal(t, "the wait with no other machine to stop", time.Since(began).Round(time.Second), 10*time.Second)
	})
}
