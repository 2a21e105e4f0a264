package wakeup

import (
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
)

func TestARequestForOneMachineWakesThatAndHoldsNoOtherUp(t *testing.T) {
	withFakeHost(t, "abc", limits(5, 5), func(h *fakeHost) {
		h.send().admitted()
		pinned := h.sendFor(Want{Only: "c"}, NoBudget)
		elsewhere := h.sendFor(Want{Not: "a"}, NoBudget)
		h.wantCalls("wake a, wake c")
		Equal(t, "another request is held", h.send().held(), false)
		Equal(t, "their machines", pinned.admitted().Endpoint.Machine+elsewhere.admitted().Endpoint.Machine, "cc")
		h.sendFor(Want{Only: "z"}, NoBudget).wantRefusal(CodeNoMachine, 0, "")
	})
}

func TestARequestForAFullMachineIsOvertakenOnlyAtOthers(t *testing.T) {
	withFakeHost(t, "ab", limits(1, 1), func(h *fakeHost) {
		a := h.send().admitted()
		b := h.send().admitted()
		pinned := h.sendFor(Want{Only: "a"}, NoBudget)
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
		Equal(t, "its machine", h.sendFor(Want{Not: "a"}, NoBudget).admitted().Endpoint.Machine, "c")
	})
}
