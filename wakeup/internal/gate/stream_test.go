package gate

import (
	"context"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
	"rouse/wakeup/internal/admission"
)

// withAddress gives a machine the address that a real host gives any machine with a run.
func withAddress(s *machine.Status) { s.Addr = "127.0.0.1:1" }

// timeDrain returns how long a drain of machine a takes, within a minute.
func (h *fakeHost) timeDrain() time.Duration {
	ctx, cancel := context.WithTimeout(h.t.Context(), time.Minute)
	defer cancel()
	began := time.Now()
	h.gates.Drain(ctx, "app", "a")
	return time.Since(began)
}

func TestADrainWaitsForRequestsAndNotForStreams(t *testing.T) {
	withFakeHost(t, "a", nil, func(h *fakeHost) {
		h.send().admitted().OpenStream()
		Equal(t, "the drain of a stream", h.timeDrain(), 0)

		time.AfterFunc(20*time.Second, h.send().admitted().Release)
		Equal(t, "in flight", h.gates.InFlight("app", "a"), machine.InFlight{Requests: 1, Streams: 1})
		Equal(t, "the drain of a stream and a request", h.timeDrain(), 20*time.Second)
	})
}

func TestADrainWaitsForTheAnswerOnARawConnection(t *testing.T) {
	withFakeHost(t, "a", nil, func(h *fakeHost) {
		stream := h.send().admitted().OpenStream()
		Check(t, stream.ClientSends(h.t.Context(), nil))
		time.AfterFunc(3*time.Second, func() { Check(t, stream.MachineSent(h.t.Context(), nil)) })
		time.AfterFunc(5*time.Second, stream.Delivered)
		Equal(t, "the drain of an answer that a slow client takes", h.timeDrain(), 5*time.Second+answerPause)

		pause(time.Second)
		Check(t, stream.ClientSends(h.t.Context(), nil))
		Equal(t, "the drain of a message that gets no answer", h.timeDrain(), answerWait)
	})
}

func TestADrainWaitsForADatabasesOpenQueryAndNotForLaterOnes(t *testing.T) {
	withFakeHost(t, "a", nil, func(h *fakeHost) {
		stream := h.send().admitted().OpenRawStream(machine.Redis, func() {})
		Check(t, stream.ClientSends(h.t.Context(), []byte("PING\r\nBLPOP list 0\r\n")))
		Check(t, stream.MachineSent(h.t.Context(), []byte("+PONG\r\n")))
		time.AfterFunc(answerWait+time.Second, func() {
			Check(t, stream.MachineSent(h.t.Context(), []byte("*-1\r\n")))
			stream.Delivered()
			Check(t, stream.ClientSends(h.t.Context(), []byte("BLPOP list 0\r\n")))
		})
		Equal(t, "the drain", h.timeDrain().Truncate(time.Second), answerWait+time.Second)
	})
}

func TestAnIdleDatabaseIsSuspendedAndTheNextQueryWakesIt(t *testing.T) {
	withFakeHost(t, "a", limits(1, 1), func(h *fakeHost) { // it is configured to stop, and is at its hard limit
		h.set("a", machine.Stopped, withAddress)
		pass := h.send().admitted()
		stream := pass.OpenRawStream(machine.Redis, func() { t.Error("the connection was closed") })
		Check(t, stream.ClientSends(h.t.Context(), []byte("PING\r\n")))
		Check(t, stream.MachineSent(h.t.Context(), []byte("+PO")))
		pause(10 * idle)
		h.wantCalls("wake a") // the answer is not complete

		Check(t, stream.MachineSent(h.t.Context(), []byte("NG\r\n")))
		pause(2 * idle)
		h.wantCalls("wake a, suspend a")
		Check(t, stream.ClientSends(h.t.Context(), []byte("PING\r\n")))
		Equal(t, "the state when the query goes on", h.status("a").State, machine.Started)

		stream.Close()
		pass.Release()
		pause(2 * idle)
		h.wantCalls("wake a, suspend a, wake a, stop a")
	})
}

func TestARestingConnectionEndsWithItsMachinesRun(t *testing.T) {
	withFakeHost(t, "a", nil, func(h *fakeHost) {
		h.set("a", machine.Stopped, withAddress)
		closed := false
		h.send().admitted().OpenRawStream(machine.Redis, func() { closed = true })
		pause(2 * idle)
		h.set("a", machine.Stopped, func(s *machine.Status) { s.Addr = "" })
		Equal(t, "closed", closed, true)
	})
}

func TestAPrewarmedMachineIsSuspendedUnlessItIsUsed(t *testing.T) {
	withFakeHost(t, "ab", nil, func(h *fakeHost) {
		for _, id := range []string{"a", "b"} {
			h.set(id, machine.Starting, func(s *machine.Status) { s.Prewarming = true })
			h.boot(id)
		}
		h.sendFor(admission.Want{Only: "b"}, admission.NoBudget).admitted().Release()
		pause(idle / 2)
		h.wantCalls("suspend a")
	})
}

func TestASuspendedMachineIsResumedRatherThanABootAwaited(t *testing.T) {
	withFakeHost(t, "ab", nil, func(h *fakeHost) {
		h.set("b", machine.Suspended, func(s *machine.Status) { s.Booted = true })
		h.set("a", machine.Starting, func(s *machine.Status) { s.Timings.Boot = machine.Duration(5 * time.Second) })
		r := h.send()
		Equal(t, "the machine", r.admitted().Endpoint.Machine, "b")
		Equal(t, "the wait", r.waited, 0)
	})
}

func TestADatabaseThatSleptInTheMiddleOfAMessageIsWoken(t *testing.T) {
	withFakeHost(t, "a", nil, func(h *fakeHost) {
		h.set("a", machine.Stopped, withAddress)
		stream := h.send().admitted().OpenRawStream(machine.Redis, func() {})
		pause(2 * idle)
		h.wantCalls("wake a, suspend a")
		Check(t, stream.MachineSent(h.t.Context(), []byte("*3\r\n$7\r\nmess")))
		Equal(t, "the state", h.status("a").State, machine.Started)
	})
}
