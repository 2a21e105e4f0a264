package gate

import (
	"sync/atomic"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

func TestOnlyATrickleGivesWay(t *testing.T) {
	for name, c := range map[string]struct {
		first, each int
		// A piece comes after the client's pause, and is then taken after the app's.
		clientPause, appPause time.Duration
		evicted               bool
	}{
		"a byte a second":                   {each: 1, clientPause: time.Second, evicted: true},
		"a fast start, and then a trickle":  {first: 1 << 20, each: 1, clientPause: time.Second, evicted: true},
		"a kilobyte a second":               {each: 1000, clientPause: time.Second / 2},
		"a slow line that stalls for 8 s":   {first: 8000, each: 8000, clientPause: 8 * time.Second},
		"an app that reads a byte a second": {each: 1, appPause: time.Second},
	} {
		withFakeHost(t, "a", nil, func(h *fakeHost) {
			pass := h.send().admitted()
			var cut, over atomic.Bool
			upload := pass.OpenUpload(func() { cut.Store(true) })
			go func() {
				defer pass.Release()
				defer upload.Close()
				upload.Received(c.first)
				for !cut.Load() && !over.Load() {
					_ = upload.Await(func() error {
						time.Sleep(c.clientPause)
						return nil
					})
					upload.Received(c.each)
					time.Sleep(c.appPause)
				}
			}()
			pause(23*time.Second + time.Millisecond)
			Equal(t, name+": cut while the host has room", cut.Load(), false)
			Equal(t, name+": room is made", h.gates.MakeRoom(h.t.Context(), oneMachine, ""), c.evicted)
			Equal(t, name+": cut", cut.Load(), c.evicted)
			over.Store(true)
			pause(time.Minute)
		})
	}
}

func TestATrickleDoesNotMakeABusyMachineIdle(t *testing.T) {
	withFakeHost(t, "a", nil, func(h *fakeHost) {
		pass := h.send().admitted()
		upload := pass.OpenUpload(func() { t.Error("the upload was cut") })
		_ = upload.Await(func() error {
			h.trickle(1, 5*time.Second)
			Equal(t, "what could be reclaimed", h.gates.Reclaimable(), machine.Resources{})
			return nil
		})
		upload.Close()
		pass.Release()
	})
}

func TestATricklerThatComesBackDoesNotDisplaceAnother(t *testing.T) {
	withFakeHost(t, "ab", func(s *machine.Service, _ *machine.Wake) {
		s.Concurrency = machine.Concurrency{SoftLimit: 1, HardLimit: 1}
	}, func(h *fakeHost) {
		for range 2 {
			pass := h.send().admitted()
			cut := make(chan struct{})
			upload := pass.OpenUpload(func() { close(cut) })
			go func() {
				defer pass.Release()
				defer upload.Close()
				_ = upload.Await(func() error {
					<-cut
					return nil
				})
			}()
		}
		pause(2 * minIdleToEvict)
		Equal(t, "room for another app", h.gates.MakeRoom(h.t.Context(), oneMachine, ""), true)
		Equal(t, "room for the trickler's machine", h.gates.MakeRoom(h.t.Context(), oneMachine, "a"), false)
		pause(trickleTruce)
		Equal(t, "room for it after a while", h.gates.MakeRoom(h.t.Context(), oneMachine, "a"), true)
	})
}
