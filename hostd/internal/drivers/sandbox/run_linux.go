package sandbox

import (
	"context"
	"net"
	"sync"

	"rouse/hostd/internal/drivers/driver"
	"rouse/hostd/internal/drivers/supervisor"
	"rouse/internal/model/channel"
	"rouse/internal/model/machine"
)

// Run is the part of driver.Instance that containers and VMs share. It adds two things to a
// supervisor.Handle. A Run outlasts its supervisor, since a VM gets a new supervisor at each resume. And
// a Run frees its KernelResources before it reports its exit, even if the supervisor was killed.
type Run struct {
	host    *Host
	Machine driver.Machine
	Number  uint64

	exited     chan struct{} // closed once exit is set
	exit       machine.Exit
	finishOnce sync.Once
	watcher    sync.WaitGroup

	mu           sync.Mutex // guards the fields below
	handle       *supervisor.Handle
	stopWatching chan struct{} // nil after Release
}

// NewRun returns a Run that owns handle.
func (h *Host) NewRun(m driver.Machine, number uint64, handle *supervisor.Handle) *Run {
	r := &Run{host: h, Machine: m, Number: number, exited: make(chan struct{})}
	r.Watch(handle)
	return r
}

// Watch makes handle the Run's current supervisor. The Run finishes when that supervisor ends without
// leaving a snapshot. The caller must have released the previous supervisor.
func (r *Run) Watch(handle *supervisor.Handle) {
	stop := make(chan struct{})
	r.mu.Lock()
	r.handle = handle
	r.stopWatching = stop
	r.mu.Unlock()
	onSupervisorExit := func() {
		if !handle.Snapshotted() {
			r.Finish(handle.Exit())
		}
	}
	select {
	case <-handle.Exited():
		onSupervisorExit() // not in the background: Adopt must return an ended run as exited
	default:
		r.watcher.Go(func() {
			select {
			case <-handle.Exited():
				onSupervisorExit()
			case <-stop:
			}
		})
	}
}

// Handle returns the handle of the Run's latest supervisor.
func (r *Run) Handle() *supervisor.Handle {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.handle
}

// Finish frees the resources of a run that has no supervisor any more, and then reports the exit.
func (r *Run) Finish(exit machine.Exit) {
	r.finishOnce.Do(func() {
		_ = r.host.Forget(r.Machine) // the next launch, or the destroy, tries again and reports the error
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
	if err := r.Handle().Signal(ctx, signal); err != nil {
		return err
	}
	return r.finishIfSnapshotted()
}

// DialAgent implements driver.Instance.
func (r *Run) DialAgent(ctx context.Context) (net.Conn, error) { return r.Handle().DialAgent(ctx) }

// AskUsage returns what the run's agent measures: the memory and CPU of its kernel, and the volume.
func (r *Run) AskUsage(ctx context.Context) (machine.Usage, error) {
	conn, err := r.DialAgent(ctx)
	if err != nil {
		return machine.Usage{}, err
	}
	usage, err := channel.Query[channel.Usage](ctx, conn, channel.Measure)
	return machine.Usage{
		MemoryBytes: usage.MemoryBytes,
		CPUSeconds:  usage.CPUSeconds,
		Volume:      machine.VolumeUsage{UsedBytes: usage.VolumeUsedBytes, TotalBytes: usage.VolumeTotalBytes},
	}, err
}

// Kill implements driver.Instance.
func (r *Run) Kill(ctx context.Context) error {
	if err := r.Handle().Kill(ctx); err != nil {
		return err
	}
	return r.finishIfSnapshotted()
}

// finishIfSnapshotted ends a run that exists only as a snapshot, and so has no process to signal.
func (r *Run) finishIfSnapshotted() error {
	if !r.Handle().Snapshotted() {
		return nil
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
	stop := r.stopWatching
	r.stopWatching = nil
	r.mu.Unlock()
	if stop != nil {
		close(stop)
	}
	handle.Release()
	r.watcher.Wait()
}
