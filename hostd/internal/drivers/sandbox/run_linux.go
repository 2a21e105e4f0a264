package sandbox

import (
	"context"
	"sync"

	"rouse/hostd/internal/drivers/driver"
	"rouse/hostd/internal/drivers/supervisor"
	"rouse/internal/model/machine"
)

// Run is the part of driver.Instance that containers and VMs share. It exits only when
// its holdings are free, even if its supervisor was killed.
type Run struct {
	host    *Host
	Machine driver.Machine
	Number  uint64

	exited   chan struct{}
	exit     machine.Exit
	ending   sync.Once
	watching sync.WaitGroup

	mu       sync.Mutex // guards the rest
	handle   *supervisor.Handle
	released chan struct{}
}

// NewRun takes over a handle.
func (h *Host) NewRun(m driver.Machine, number uint64, handle *supervisor.Handle) *Run {
	r := &Run{host: h, Machine: m, Number: number, exited: make(chan struct{})}
	r.Watch(handle)
	return r
}

// Watch takes over the handle of the run's next supervisor.
func (r *Run) Watch(handle *supervisor.Handle) {
	released := make(chan struct{})
	r.mu.Lock()
	r.handle = handle
	r.released = released
	r.mu.Unlock()
	ended := func() {
		if !handle.Snapshotted() {
			r.Finish(handle.Exit())
		}
	}
	select {
	case <-handle.Exited():
		ended() // at once, for a daemon that adopts it
	default:
		r.watching.Go(func() {
			select {
			case <-handle.Exited():
				ended()
			case <-released:
			}
		})
	}
}

// Handle returns that of the latest supervisor.
func (r *Run) Handle() *supervisor.Handle {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.handle
}

// Finish ends a run that has no supervisor.
func (r *Run) Finish(exit machine.Exit) {
	r.ending.Do(func() {
		_ = r.host.Forget(r.Machine) // the next launch, or the destroy, tries again and reports
		r.exit = exit
		close(r.exited)
	})
}

// Addr implements driver.Instance.
func (r *Run) Addr() string { return Addr(r.Machine) }

// Exited implements driver.Instance.
func (r *Run) Exited() <-chan struct{} { return r.exited }

// Exit implements driver.Instance.
func (r *Run) Exit() machine.Exit { return r.exit }

// Signal implements driver.Instance.
func (r *Run) Signal(ctx context.Context, signal machine.Signal) error {
	return r.orDiscard(r.Handle().Signal(ctx, signal))
}

// Kill implements driver.Instance.
func (r *Run) Kill(ctx context.Context) error { return r.orDiscard(r.Handle().Kill(ctx)) }

// orDiscard ends a run that a command found parked.
func (r *Run) orDiscard(err error) error {
	if err != nil || !r.Handle().Snapshotted() {
		return err
	}
	exit := supervisor.ExitOf(0)
	if err := supervisor.DiscardSnapshot(r.Machine.Dir, r.Number, exit); err != nil {
		return err
	}
	r.Finish(exit)
	return nil
}

// Release implements driver.Instance.
func (r *Run) Release() {
	r.mu.Lock()
	handle := r.handle
	released := r.released
	r.released = nil
	r.mu.Unlock()
	if released != nil {
		close(released)
	}
	handle.Release()
	r.watching.Wait()
}
