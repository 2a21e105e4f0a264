package gate

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"rouse/wakeup/internal/admission"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

func limits(soft, hard int) func(*machine.Service, *machine.Wake) {
	return func(s *machine.Service, _ *machine.Wake) {
		s.Concurrency = machine.Concurrency{SoftLimit: soft, HardLimit: hard}
	}
}

func TestOneStartServesAllWaiters(t *testing.T) {
	withFakeHost(t, "a", nil, func(h *fakeHost) {
		var requests []*request
		for range 300 {
			requests = append(requests, h.send())
		}
		for _, r := range requests {
			Equal(t, "woke from", r.admitted().From, "stopped")
			Equal(t, "wait", r.waited, bootTime)
		}
		Equal(t, "a later request's From", h.send().admitted().From, "")
		h.wantCalls("wake a")
	})
}

func TestAFirstBootCountsAsAWakeFromStopped(t *testing.T) {
	withFakeHost(t, "a", nil, func(h *fakeHost) {
		h.set("a", machine.Destroyed, nil) // so that the gate meets it anew
		h.set("a", machine.Starting, nil)
		r := h.send()
		h.boot("a")
		Equal(t, "woke from", r.admitted().From, "stopped")
	})
}

func TestWaitersAreReleasedInOrderWithinTheHardLimit(t *testing.T) {
	withFakeHost(t, "a", limits(2, 2), func(h *fakeHost) {
		var queue []*request
		for range 6 {
			queue = append(queue, h.send())
		}
		pause(bootTime)
		for turn, r := range queue {
			for i, other := range queue {
				Equal(t, "held", other.held(), i >= turn+2)
			}
			r.admitted().Release()
		}
		pause(time.Millisecond)
		held := []*request{h.send(), h.send(), h.send()}
		pause(time.Millisecond)
		held[0].admitted().Release()
		Equal(t, "From after waiting for room", held[2].admitted().From, admission.FromBusy)
	})
}

func TestAnotherMachineWakesOnlyAboveTheSoftLimit(t *testing.T) {
	withFakeHost(t, "abc", limits(2, 10), func(h *fakeHost) {
		h.send().admitted()
		h.send().admitted()
		h.wantCalls("wake a")
		third := h.send()
		Equal(t, "the request above the limit is held", third.held(), false)
		h.wantCalls("wake a, wake b")
		pause(bootTime)
		Equal(t, "the next request's machine", h.send().admitted().Endpoint.Machine, "b")
		h.wantCalls("wake a, wake b")
	})
}

func TestNoRequestQueuesBesideAnIdleMachine(t *testing.T) {
	withFakeHost(t, "abc", limits(1, 1), func(h *fakeHost) {
		h.boot("a")
		h.boot("b")
		pause(bootTime)
		first := h.send()
		second := h.send()
		Equal(t, "machines", first.admitted().Endpoint.Machine+second.admitted().Endpoint.Machine, "ab")
		Equal(t, "wait", second.waited, 0)
		h.wantCalls("")
	})
}

func TestASuspendedMachineIsWokenBeforeAStoppedOne(t *testing.T) {
	withFakeHost(t, "ab", nil, func(h *fakeHost) {
		h.set("b", machine.Suspended, func(s *machine.Status) { s.Booted = true })
		Equal(t, "woke from", h.send().admitted().From, "suspended")
		h.wantCalls("wake b")
	})
}

func TestTheBudgetEndsAHoldAndNamesTheCause(t *testing.T) {
	withFakeHost(t, "a", func(s *machine.Service, w *machine.Wake) {
		s.Concurrency.HardLimit = 1
		w.Budget = machine.Duration(time.Second)
	}, func(h *fakeHost) {
		h.sendWithin(40*time.Millisecond).wantRefusal(admission.CodeAppNotReady, 40*time.Millisecond, "nothing listens on port 8080")
		pass := h.send().admitted()
		h.sendWithin(time.Hour).wantRefusal(admission.CodeAppBusy, time.Second, "hard_limit") // a request cannot raise it
		pass.Release()
		h.set("a", machine.Replacing, nil)
		h.send().wantRefusal(admission.CodeWakeTimeout, time.Second, "still replacing")
	})
}

func TestAZeroBudgetStillWakes(t *testing.T) {
	withFakeHost(t, "a", nil, func(h *fakeHost) {
		ErrorContains(t, func() error { r := h.sendWithin(0); <-r.done; return r.err }(), "0s")
		pause(bootTime)
		h.sendWithin(0).admitted()
	})
}

func TestTheQueueIsCappedAndLeaversFreeIt(t *testing.T) {
	withFakeHost(t, "a", func(_ *machine.Service, w *machine.Wake) { w.MaxHeld = 2 }, func(h *fakeHost) {
		leaver := h.send()
		stayer := h.send()
		h.send().wantRefusal(admission.CodeTooManyHeld, 0, "max_held")
		leaver.cancel()
		<-leaver.done
		if !errors.Is(leaver.err, context.Canceled) {
			t.Errorf("got %v for a request that left", leaver.err)
		}
		h.send().admitted().Release()
		stayer.admitted().Release()
		pause(idle)
		h.wantCalls("wake a, stop a")
	})
}

func TestIdleCountsFromTheLastRequestsEnd(t *testing.T) {
	withFakeHost(t, "a", nil, func(h *fakeHost) {
		pass := h.send().admitted()
		pause(10*idle + idle/3)
		pass.Release()
		pause(idle - 1)
		h.wantCalls("wake a")
		pause(1)
		h.wantCalls("wake a, stop a")
	})
}

func TestAMachineSleepsWhoeverStartedIt(t *testing.T) {
	withFakeHost(t, "a", func(s *machine.Service, w *machine.Wake) {
		s.Autostop = machine.AutostopSuspend
		w.StopAfter = machine.Duration(time.Hour)
	}, func(h *fakeHost) {
		h.boot("a")
		pause(bootTime + idle)
		pause(time.Hour - 1)
		h.wantCalls("suspend a")
		pause(1)
		h.wantCalls("suspend a, stop a")
	})
}

func TestAMachineThatNeverBootsIsStoppedOnceNobodyWaits(t *testing.T) {
	withFakeHost(t, "a", func(s *machine.Service, _ *machine.Wake) { s.Autostop = machine.AutostopSuspend }, func(h *fakeHost) {
		h.set("a", machine.Started, nil)
		pause(bootAllowance / 2)
		h.send().wantRefusal(admission.CodeWakeTimeout, 30*time.Second, "")
		pause(bootAllowance - 1)
		h.wantCalls("")
		pause(1)
		h.wantCalls("stop a")
	})
}

func TestAutostopOffAndTheMinimumKeepMachinesUp(t *testing.T) {
	for want, change := range map[string]func(*machine.Service, *machine.Wake){
		"":       func(s *machine.Service, _ *machine.Wake) { s.Autostop = machine.AutostopOff },
		"stop c": func(s *machine.Service, _ *machine.Wake) { s.MinMachinesRunning = 2 },
	} {
		withFakeHost(t, "abc", change, func(h *fakeHost) {
			for _, id := range []string{"a", "b", "c"} {
				h.boot(id)
			}
			pause(time.Hour)
			h.wantCalls(want)
		})
	}
}

func TestARequestDuringAStopWaitsForTheNextStart(t *testing.T) {
	withFakeHost(t, "a", nil, func(h *fakeHost) {
		first := h.send().admitted()
		closed := make(chan struct{})
		first.Endpoint.OnClose(func() { close(closed) })
		first.Release()
		pause(idle + stopTime/3)
		<-closed
		late := h.send()
		Equal(t, "same endpoint", late.admitted().Endpoint == first.Endpoint, false)
		Equal(t, "wait", late.waited, stopTime*2/3+bootTime)
		h.wantCalls("wake a, stop a, wake a")
	})
}

func TestARequestCancelsASuspend(t *testing.T) {
	withFakeHost(t, "ab", nil, func(h *fakeHost) {
		h.send().admitted().Release()
		h.set("a", machine.Suspending, nil)
		first := h.send()
		second := h.send()
		first.admitted()
		second.admitted()
		h.wantCalls("wake a, cancel a") // and b sleeps on
	})
}

func TestAutostartOff(t *testing.T) {
	withFakeHost(t, "a", func(s *machine.Service, _ *machine.Wake) { s.Autostart = new(false) }, func(h *fakeHost) {
		h.send().wantRefusal(admission.CodeAutostartOff, 0, "rouse machine start a")
		h.boot("a")
		h.send().admitted()
		h.wantCalls("")
	})
}

func TestACrashingAppIsRetriedThenReported(t *testing.T) {
	withFakeHost(t, "a", nil, func(h *fakeHost) {
		r := h.send()
		for failures := 1; failures < maxCrashesWhileHeld; failures++ {
			h.crash("a", failures, time.Second)
			pause(time.Second)
			Equal(t, "state after the back-off", h.status("a").State, machine.Started)
		}
		h.crash("a", maxCrashesWhileHeld, 5*time.Second)
		r.wantRefusal(admission.CodeAppCrashed, 2*time.Second, "exited with code 3")

		h.sendWithin(time.Second).wantRefusal(admission.CodeAppCrashed, 0, "rouse logs") // no try falls within its budget
		next := h.send()
		next.admitted()
		Equal(t, "wait for the next try", next.waited, 5*time.Second+bootTime)
	})
}

func TestAHostThatCannotWakeIsReported(t *testing.T) {
	withFakeHost(t, "a", nil, func(h *fakeHost) {
		h.wakeErr = errors.New("the disk is full")
		h.send().wantRefusal(admission.CodeWakeFailed, 0, "node's log")
		h.wakeErr = nil
		pause(time.Millisecond)
		h.send().admitted()
	})
}

func TestAnUnreachableMachineIsAvoided(t *testing.T) {
	withFakeHost(t, "ab", nil, func(h *fakeHost) {
		h.boot("a")
		h.boot("b")
		pause(bootTime)
		h.send().admitted().Unreachable(errors.New("refused"))
		Equal(t, "next machine", h.send().admitted().Endpoint.Machine, "b")
		pause(avoidFor)
		Equal(t, "machine after a moment", h.send().admitted().Endpoint.Machine, "a")
	})
}

func TestDestroyingTheLastMachineAnswersItsWaiters(t *testing.T) {
	withFakeHost(t, "a", nil, func(h *fakeHost) {
		r := h.send()
		h.set("a", machine.Destroyed, nil)
		r.wantRefusal(admission.CodeNoMachine, 0, "rouse deploy")
		h.send().wantRefusal(admission.CodeNoMachine, 0, "")
	})
}

func TestDrainWaitsForRequestsInFlight(t *testing.T) {
	withFakeHost(t, "a", nil, func(h *fakeHost) {
		pass := h.send().admitted()
		h.set("a", machine.Stopping, nil)
		time.AfterFunc(time.Second, pass.Release)
		began := time.Now()
		h.gates.Drain(h.t.Context(), "app", "a")
		Equal(t, "drain", time.Since(began), time.Second)
	})
}

// Whatever the traffic, nobody is refused, no limit is passed, no machine sleeps
// under a request, and all sleep in the end.
func TestInvariantsUnderSeededTraffic(t *testing.T) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		hard := 1 + random.IntN(4)
		how := []machine.Autostop{machine.AutostopStop, machine.AutostopSuspend}[random.IntN(2)]
		withFakeHost(t, "abc", func(s *machine.Service, _ *machine.Wake) {
			s.Autostop = how
			s.Concurrency = machine.Concurrency{SoftLimit: 1 + random.IntN(hard), HardLimit: hard}
		}, func(h *fakeHost) {
			var mu sync.Mutex
			inFlight := map[string]int{}
			count := func(id string, change int) {
				mu.Lock()
				defer mu.Unlock()
				inFlight[id] += change
				if status := h.status(id); inFlight[id] > hard || !status.Ready() {
					t.Errorf("seed %d: machine %s is %s with %d requests", seed, id, status.State, inFlight[id])
				}
			}
			var visitors sync.WaitGroup
			for range 200 {
				time.Sleep([]time.Duration{0, 0, 0, 10 * time.Millisecond, idle, idle + stopTime/2}[random.IntN(6)])
				work := time.Duration(random.IntN(3)) * idle / 4
				patience := time.Duration(1+random.IntN(40)) * bootTime / 2
				visitors.Go(func() {
					ctx, cancel := context.WithTimeout(h.t.Context(), patience)
					defer cancel()
					pass, err := h.gate.Admit(ctx, admission.Ticket{Arrived: time.Now(), Budget: admission.NoBudget})
					if err != nil {
						Equal(t, "error", err, context.DeadlineExceeded)
						return
					}
					count(pass.Endpoint.Machine, 1)
					time.Sleep(work)
					count(pass.Endpoint.Machine, -1)
					pass.Release()
				})
			}
			visitors.Wait()
			pause(bootTime + idle + stopTime)
			for id := range h.machines {
				Equal(t, "asleep in the end", h.status(id).State.Asleep(), true)
			}
		})
	}
}
