package gate

import (
	"testing"
	"time"

	"rouse/wakeup/internal/admission"

	. "rouse/internal/lab/testenv"
)

func TestARequestForOneMachineWakesThatAndHoldsNoOtherUp(t *testing.T) {
	withFakeHost(t, "abc", limits(5, 5), func(h *fakeHost) {
		h.send().admitted()
		pinned := h.sendFor(admission.Want{Only: "c"}, admission.NoBudget)
		elsewhere := h.sendFor(admission.Want{Not: "a"}, admission.NoBudget)
		h.wantCalls("wake a, wake c")
		Equal(t, "another request is held", h.send().held(), false)
		Equal(t, "their machines", pinned.admitted().Endpoint.Machine+elsewhere.admitted().Endpoint.Machine, "cc")
		h.sendFor(admission.Want{Only: "z"}, admission.NoBudget).wantRefusal(admission.CodeNoMachine, 0, "")
	})
}

func TestARequestForAFullMachineIsOvertakenOnlyAtOthers(t *testing.T) {
	withFakeHost(t, "ab", limits(1, 1), func(h *fakeHost) {
		a := h.send().admitted()
		b := h.send().admitted()
		pinned := h.sendFor(admission.Want{Only: "a"}, admission.NoBudget)
		pause(time.Millisecond)
		second := h.send()
		third := h.send()
		b.Release()
		Equal(t, "the second's machine", second.admitted().Endpoint.Machine, "b")
		a.Release()
		Equal(t, "the first's", pinned.admitted().Endpoint.Machine, "a")
		Equal(t, "the third is held", third.held(), true)
		third.cancel()
	})
}

func TestARequestForAnotherMachineWakesOneIfTheRestAreFull(t *testing.T) {
	withFakeHost(t, "abc", limits(1, 1), func(h *fakeHost) {
		a := h.send().admitted()
		_ = h.send().admitted()
		a.Release()
		Equal(t, "its machine", h.sendFor(admission.Want{Not: "a"}, admission.NoBudget).admitted().Endpoint.Machine, "c")
	})
}
