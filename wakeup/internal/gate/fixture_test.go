package gate

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"rouse/internal/model/machine"
	"rouse/wakeup/internal/admission"
)

const (
	bootTime = 100 * time.Millisecond
	stopTime = 300 * time.Millisecond
	idle     = time.Second
)

// fakeHost runs machines in virtual time. The real host meets the gate in e2e.
type fakeHost struct {
	t     *testing.T
	gates *Gates
	gate  *Gate

	mu       sync.Mutex // guards the rest
	machines map[string]*machine.Status
	calls    []string
	wakeErr  error
}

// withFakeHost runs test with a gate for one machine per letter of ids, all stopped.
func withFakeHost(t *testing.T, ids string, change func(*machine.Service, *machine.Wake), test func(*fakeHost)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		h := &fakeHost{t: t, machines: map[string]*machine.Status{}}
		h.gates = NewGates(Options{
			OnGate: func(_ string, g *Gate) {
				if g != nil {
					h.gate = g
				}
			},
			Logger: slog.New(slog.DiscardHandler), Metrics: prometheus.NewRegistry(),
		})
		h.gates.SetHost(h)
		config := machine.Config{Services: []machine.Service{{Autostop: machine.AutostopStop}}, Wake: machine.Wake{Idle: machine.Duration(idle)}}
		if change != nil {
			change(&config.Services[0], &config.Wake)
		}
		for i, id := range strings.Split(ids, "") {
			spec := &machine.Spec{ID: id, App: "app", Region: "ams", Config: config, CreatedAt: time.Now().Add(time.Duration(i))}
			h.machines[id] = &machine.Status{Spec: spec}
			h.set(id, machine.Stopped, nil)
		}
		test(h)
		h.gates.Close()
		time.Sleep(bootTime) // for boots that are under way
	})
}

func (h *fakeHost) set(id string, state machine.State, change func(*machine.Status)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.machines[id]
	if s.State != state {
		s.State = state
		s.Since = time.Now()
		s.Epoch++
	}
	if change != nil {
		change(s)
	}
	h.gates.Observe(*s)
}

func (h *fakeHost) status(id string) machine.Status {
	h.mu.Lock()
	defer h.mu.Unlock()
	return *h.machines[id]
}

func (h *fakeHost) record(call string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calls = append(h.calls, call)
	return h.wakeErr
}

func (h *fakeHost) boot(id string) {
	if h.status(id).State == machine.Suspended {
		h.set(id, machine.Started, nil)
		return
	}
	h.set(id, machine.Started, func(s *machine.Status) {
		s.Booted = false
		s.Checks = []machine.CheckResult{{Name: machine.ServiceCheckPrefix, Status: machine.CheckWarning, Output: "nothing listens on port 8080"}}
	})
	epoch := h.status(id).Epoch
	time.AfterFunc(bootTime, func() {
		if h.status(id).Epoch == epoch {
			h.set(id, machine.Started, func(s *machine.Status) {
				s.Booted = true
				s.Checks = nil
			})
		}
	})
}

func (h *fakeHost) crash(id string, failures int, backOff time.Duration) {
	h.set(id, machine.Failed, func(s *machine.Status) {
		s.Failures = failures
		s.RetryAt = time.Now().Add(backOff)
		s.LastExit = &machine.Exit{Code: 3, ExitedAt: time.Now()}
	})
}

func (h *fakeHost) Wake(_ context.Context, id string) error {
	if err := h.record("wake " + id); err != nil {
		return err
	}
	h.boot(id)
	return nil
}

func (h *fakeHost) Sleep(_ context.Context, id string, epoch uint64, how machine.Autostop) error {
	if h.status(id).Epoch != epoch {
		return nil
	}
	_ = h.record(string(how) + " " + id)
	if how == machine.AutostopSuspend {
		h.set(id, machine.Suspended, nil)
		return nil
	}
	h.set(id, machine.Stopping, nil)
	time.Sleep(stopTime)
	h.set(id, machine.Stopped, nil)
	return nil
}

func (h *fakeHost) CancelSuspend(id string) {
	_ = h.record("cancel " + id)
	time.Sleep(time.Millisecond)
	h.set(id, machine.Started, nil)
}

func (h *fakeHost) Expire(_ context.Context, id string, _ uint64) error {
	_ = h.record("expire " + id)
	h.set(id, machine.Destroyed, nil)
	return nil
}

// pause lets d pass, and everything that is due by then happen.
func pause(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (h *fakeHost) wantCalls(want string) {
	h.t.Helper()
	synctest.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	if got := strings.Join(h.calls, ", "); got != want {
		h.t.Errorf("calls to the host: got %q, want %q", got, want)
	}
}

// request is a call of Admit that is under way.
type request struct {
	t      *testing.T
	done   chan struct{}
	cancel context.CancelFunc
	pass   Pass
	err    error
	waited time.Duration
}

func (h *fakeHost) send() *request { return h.sendWithin(admission.NoBudget) }

func (h *fakeHost) sendWithin(budget time.Duration) *request {
	return h.sendFor(admission.Want{}, budget)
}

func (h *fakeHost) sendFor(want admission.Want, budget time.Duration) *request {
	ctx, cancel := context.WithCancel(h.t.Context())
	r := &request{t: h.t, done: make(chan struct{}), cancel: cancel}
	go func() {
		defer close(r.done)
		arrived := time.Now()
		r.pass, r.err = h.gate.Admit(ctx, admission.Ticket{Arrived: arrived, Budget: budget, Want: want})
		r.waited = time.Since(arrived)
	}()
	synctest.Wait()
	return r
}

func (r *request) held() bool {
	synctest.Wait()
	select {
	case <-r.done:
		return false
	default:
		return true
	}
}

func (r *request) admitted() Pass {
	r.t.Helper()
	<-r.done
	if r.err != nil {
		r.t.Fatalf("the request was refused: %v", r.err)
	}
	return r.pass
}

func (r *request) wantRefusal(code admission.Code, after time.Duration, text string) {
	r.t.Helper()
	<-r.done
	refusal, ok := errors.AsType[*admission.Refusal](r.err)
	if !ok || refusal.Code != code || r.waited != after || !strings.Contains(refusal.Message, text) {
		r.t.Errorf("got %+v after %s, want %s with %q after %s", refusal, r.waited, code, text, after)
	}
}
