package gate

import (
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

func (h *fakeHost) latestWake() machine.WakeTrace { return h.gates.Traces("app", 1)[0] }

func TestAWakeIsPendingWithItsTimeSoFarUntilItsMachineIsReady(t *testing.T) {
	withFakeHost(t, "a", nil, func(h *fakeHost) {
		r := h.send()
		pause(bootTime / 2)
		wake := h.latestWake()
		Equal(h.t, "pending during the boot", wake.Pending, true)
		Equal(h.t, "the phase under way", wake.Phases[len(wake.Phases)-1], machine.Phase{Name: machine.PhaseReady, MS: 50})

		r.admitted().Release()
		pause(time.Millisecond)
		wake = h.latestWake()
		Equal(h.t, "pending after the boot", wake.Pending, false)
		Equal(h.t, "the whole time", wake.MS(), 100)
	})
}

func TestTheWakeOfADestroyedMachineIsNotPendingForEver(t *testing.T) {
	withFakeHost(t, "a", nil, func(h *fakeHost) {
		h.send()
		h.set("a", machine.Destroyed, nil)
		Equal(h.t, "pending", h.latestWake().Pending, false)
		Contains(h.t, h.latestWake().Error, "destroyed before it was ready")
	})
}
