package gate

import (
	"errors"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
	"rouse/wakeup/internal/admission"
)

func TestAGateThatHasHandedOverAdmitsNothingAndCountsItsPasses(t *testing.T) {
	withFakeHost(t, "a", func(s *machine.Service, _ *machine.Wake) { s.Concurrency.HardLimit = 1 }, func(h *fakeHost) {
		pass := h.send().admitted()
		stream := pass.OpenStream()
		held := h.send()
		h.gates.HandOver()
		<-held.done
		Equal(t, "the held request goes to the successor", errors.Is(held.err, ErrHandedOver), true)
		Same(t, "what is carried", h.gates.Carrying(), map[string]Carried{"a": {App: "app", Requests: 1, Streams: 1}})
		stream.Close()
		pass.Release()
		Equal(t, "what is carried at the end", len(h.gates.Carrying()), 0)
		Equal(t, "a later request goes there too", errors.Is(h.send().err, ErrHandedOver), true)
		pause(5 * idle)
		h.wantCalls("wake a")
	})
}

func TestCarriedRequestsCountAgainstLimitsAndSleep(t *testing.T) {
	withFakeHost(t, "a", func(s *machine.Service, _ *machine.Wake) { s.Concurrency.HardLimit = 2 }, func(h *fakeHost) {
		h.set("a", machine.Destroyed, nil)
		h.gates.SetCarried(map[string]Carried{"a": {App: "app", Requests: 2, Streams: 1}})
		h.boot("a")
		pause(5 * idle)
		h.wantCalls("")
		Equal(t, "in flight", h.gates.InFlight("app", "a"), machine.InFlight{Requests: 1, Streams: 1})
		beyond := h.send()
		Equal(t, "a request beyond hard_limit is held", beyond.held(), true)
		h.gates.SetCarried(map[string]Carried{"a": {App: "app", Requests: 1, Streams: 1}})
		beyond.admitted().Release()
		pause(5 * idle)
		h.gates.SetCarried(nil)
		pause(idle - time.Millisecond)
		h.wantCalls("")
		pause(time.Millisecond)
		h.wantCalls("stop a")
	})
}

func TestADrainAndARoleEachKeepTheirOwnExclusion(t *testing.T) {
	withFakeHost(t, "a", nil, func(h *fakeHost) {
		h.gates.SetExcluded("app", "a", true)
		end := h.gates.BeginDrain("app", "a")
		h.gates.SetExcluded("app", "a", false)
		h.send().wantRefusal(admission.CodeNoMachine, 0, "")
		end()
		h.send().admitted().Release()

		end = h.gates.BeginDrain("app", "a")
		h.gates.SetExcluded("app", "a", true)
		end()
		h.send().wantRefusal(admission.CodeNoMachine, 0, "")
	})
}
