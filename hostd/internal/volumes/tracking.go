package volumes

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"rouse/hostd/internal/volumeserver"
	"rouse/internal/model/delta"
	"rouse/internal/model/machine"
)

// use is what the node is doing with a volume. Manager.mu guards holds and idleSince.
type use struct {
	holds     map[*hold]struct{}
	idleSince time.Time
	// starting keeps two servers from being started at once.
	starting sync.Mutex
	// copying guards the rest, which is for a volume that gets another's data. The file has the data
	// of copied, and while complete is false also some that is newer.
	copying  sync.Mutex
	copied   delta.Header
	complete bool
}

// hold is one reader of a volume, or the writer of a copy.
type hold struct{ cancel context.CancelCauseFunc }

// hold returns a context that ends if the volume is destroyed or extended, or the host closes.
func (m *Manager) hold(ctx context.Context, app, id string) (_ context.Context, _ Entry, release func(), _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	entry, err := m.findIdleLocked(app, id)
	if err != nil {
		return nil, Entry{}, nil, err
	}
	if !m.opts.Tasks.Enter() {
		return nil, Entry{}, nil, m.opts.ErrClosing
	}
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(m.opts.Tasks.Context(), func() { cancel(m.opts.ErrClosing) })
	h := &hold{cancel}
	entry.use.holds[h] = struct{}{}
	return ctx, *entry, func() {
		defer m.opts.Tasks.Leave()
		stop()
		cancel(nil)
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(entry.use.holds, h)
		entry.use.idleSince = time.Now()
	}, nil
}

func (m *Manager) endHolds(id, what string) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if entry := m.entries[id]; entry != nil {
		for h := range entry.use.holds {
			h.cancel(machine.Errorf(machine.ErrPrecondition, "volume %s was %s meanwhile", id, what))
		}
	}
}

// Track calls act while a volume's server runs. If a machine has the volume without the server,
// Track first calls remount, which has to end that. The machine's next run uses the server.
func (m *Manager) Track(ctx context.Context, app, id string, remount func(machineID string) error, act func(context.Context) error) error {
	ctx, entry, release, err := m.hold(ctx, app, id)
	if err != nil {
		return err
	}
	defer release()
	if entry.State != machine.Created {
		return checkUsable(entry.Volume)
	}
	server, err := volumeserver.Dial(File(m.opts.Dir, id))
	if errors.Is(err, volumeserver.ErrNotRunning) {
		if entry.MachineID != "" {
			if err := remount(entry.MachineID); err != nil {
				return err
			}
		}
		server, err = m.connect(entry)
	}
	if err != nil {
		return err
	}
	defer server.Close()
	defer context.AfterFunc(ctx, server.Close)() // an extension is waiting for the server's end
	if err := act(ctx); err != nil {
		return causeOr(ctx, err)
	}
	return nil
}

// causeOr returns why ctx has ended, if it has, since that explains err.
func causeOr(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// connect starts a volume's server, unless it runs.
func (m *Manager) connect(entry Entry) (*volumeserver.Conn, error) {
	entry.use.starting.Lock()
	defer entry.use.starting.Unlock()
	path := File(m.opts.Dir, entry.ID)
	server, err := volumeserver.Dial(path)
	if errors.Is(err, volumeserver.ErrNotRunning) {
		return m.opts.StartServer(path)
	}
	return server, err
}

// IsServed reports whether a volume's server is running.
func (m *Manager) IsServed(id string) bool {
	server, err := volumeserver.Dial(File(m.opts.Dir, id))
	if err == nil {
		server.Close()
	}
	return err == nil
}

// Read writes a delta of a volume, during a call of Track.
func (m *Manager) Read(ctx context.Context, id string, request volumeserver.ReadRequest, w io.Writer) error {
	return volumeserver.Read(ctx, File(m.opts.Dir, id), request, w)
}

// Open implements driver.Machine.OpenVolume. A volume with no snapshots, mirror or reader is not tracked,
// and costs its machine nothing.
func (m *Manager) Open(id string) (tracked bool, release func(), err error) {
	m.mu.RLock()
	var entry Entry
	if found := m.entries[id]; found != nil {
		entry = *found
		tracked = len(entry.use.holds) > 0 || entry.IsScheduled() || entry.Snapshots.LastID != ""
	}
	m.mu.RUnlock()
	tracked = tracked || m.opts.Mirrors.Has(id)
	if problem := entry.MoveProblem(); problem != "" {
		return false, nil, errors.New(problem)
	}
	if !tracked {
		return false, func() {}, nil
	}
	server, err := m.connect(entry)
	if err != nil {
		return false, nil, err
	}
	return true, server.Close, nil
}

// Leave keeps machines from being attached to a volume, and other operations off it, until done.
func (m *Manager) Leave(app, id string) (_ Entry, done func(), _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	entry, err := m.findIdleLocked(app, id)
	if err != nil {
		return Entry{}, nil, err
	}
	entry.leaving = true
	return *entry, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		entry.leaving = false
	}, nil
}
