// Package volumes keeps a host's volumes, each an ext4 file that at most one machine has. A
// volume's entries in the journal are its states:
//
//	creating → created → destroying → (forgotten)
//
// Creating and destroying are intents. Each is committed before the file is touched, so
// Recover can finish what a crash cut short. A volume has one operation at a time, and a second
// is refused. A volume that has snapshots, or is being read, is used through its server (tracking.go).
// A new one is formatted, or else gets the data of another (copying.go), or is a mirror (mirror.go).
package volumes

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"time"

	"rouse/hostd/internal/journal"
	"rouse/hostd/internal/volumeserver"
	"rouse/internal/base/tasks"
	"rouse/internal/model/machine"
)

// FileSuffix follows a volume's id in the name of its file.
const FileSuffix = ".ext4"

var stream = journal.Stream[machine.Volume]{Tag: 'v', Keep: 1}

// Options is what a Manager needs of its host. Every field is required.
type Options struct {
	// Dir holds the volumes' files.
	Dir string
	// Host and Region are written into new volumes.
	Host, Region string
	// Tasks owns the operations. One that its closing cuts short fails with ErrClosing.
	Tasks      *tasks.Group
	ErrClosing error
	// Commit writes to the journal.
	Commit func(...journal.Change) error
	// MakeRoom frees disk space, or fails with machine.ErrNoRoom.
	MakeRoom func(app string, bytes int64) error
	// Observe is told of each change once the journal has it.
	Observe func(machine.Volume)
	// StartServer is volumeserver.Start, unless the host's machines are fakes.
	StartServer func(path string) (*volumeserver.Conn, error)
	Mirrors     Mirrors
	// Fault is called on both sides of each step, so that a test can fail the step or crash.
	Fault  func(point string) error
	Logger *slog.Logger
}

// Entry is a volume with what only its host knows.
type Entry struct {
	machine.Volume
	// MachineID names the machine that the volume is attached to, if any.
	MachineID string
	// Busy is set while an operation is under way.
	Busy bool
	// leaving is set during the last part of a move.
	leaving bool
	use     *use
}

func newEntry(v machine.Volume, busy bool) *Entry {
	return &Entry{Volume: v, Busy: busy, use: &use{holds: map[*hold]struct{}{}, idleSince: time.Now()}}
}

// Manager is safe for concurrent use.
type Manager struct {
	opts Options
	// formatFile and growFile are replaced in tests.
	formatFile, growFile func(ctx context.Context, path string, bytes int64) error

	// recording orders the changes to the journal, so that none is made from a volume's stale state.
	recording sync.Mutex

	mu      sync.RWMutex // guards entries and what they point to
	entries map[string]*Entry
}

// NewManager returns a Manager without volumes. Load adds those of the journal.
func NewManager(opts Options) *Manager {
	return &Manager{opts: opts, formatFile: formatExt4, growFile: growExt4, entries: map[string]*Entry{}}
}

// IsID reports whether an id in the journal is a volume's, and not a machine's.
func IsID(id string) bool { return strings.HasPrefix(id, machine.VolumePrefix) }

// File returns the path of a volume's file in dir, or "" for no id.
func File(dir, id string) string {
	if id == "" {
		return ""
	}
	return filepath.Join(dir, id+FileSuffix)
}

// Dir returns the directory of the volumes' files.
func (m *Manager) Dir() string { return m.opts.Dir }

// Get returns a volume, and whether the host has it.
func (m *Manager) Get(id string) (Entry, bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if entry := m.entries[id]; entry != nil {
		return *entry, true
	}
	return Entry{}, false
}

// List returns every volume, in no order.
func (m *Manager) List() (entries []Entry) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, entry := range m.entries {
		entries = append(entries, *entry)
	}
	return entries
}

// Attach gives one of an app's volumes to a machine, until Detach.
func (m *Manager) Attach(app, id, machineID string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	entry := m.entries[id]
	if entry == nil || entry.App != app || entry.State != machine.Created || entry.Busy || entry.leaving {
		return machine.Errorf(machine.ErrInvalid, "%s has no volume %q on host %s", app, id, m.opts.Host)
	}
	if entry.MachineID != "" {
		return machine.Errorf(machine.ErrPrecondition, "volume %s is in use by machine %s", id, entry.MachineID)
	}
	entry.MachineID = machineID
	return nil
}

// Detach frees a volume for another machine. It ignores an unknown id.
func (m *Manager) Detach(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if entry := m.entries[id]; entry != nil {
		entry.MachineID = ""
	}
}

// markBusy keeps other operations off a volume until clearBusy, and returns the volume as it is now.
func (m *Manager) markBusy(app, id string) (Entry, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	entry, err := m.findIdleLocked(app, id)
	if err != nil {
		return Entry{}, err
	}
	entry.Busy = true
	return *entry, nil
}

// findIdleLocked returns one of an app's volumes that has no operation under way.
func (m *Manager) findIdleLocked(app, id string) (*Entry, error) {
	entry := m.entries[id]
	if entry == nil || entry.App != app {
		return nil, errNotFound(id)
	}
	if entry.Busy || entry.leaving {
		return nil, machine.Errorf(machine.ErrPrecondition, "volume %s is busy with another operation", id)
	}
	return entry, nil
}

func errNotFound(id string) error {
	return machine.Errorf(machine.ErrNotFound, "volume not found: %q", id)
}

// Edit commits a change to a volume, and returns the result. If change fails, nothing happens.
func (m *Manager) Edit(id string, change func(*machine.Volume) error) (machine.Volume, error) {
	if !m.opts.Tasks.Enter() {
		return machine.Volume{}, m.opts.ErrClosing
	}
	defer m.opts.Tasks.Leave()
	return m.edit(id, change)
}

// edit is Edit for an operation that has begun, and may outlast the beginning of the host's close.
func (m *Manager) edit(id string, change func(*machine.Volume) error) (machine.Volume, error) {
	m.recording.Lock()
	defer m.recording.Unlock()
	entry, found := m.Get(id)
	if !found {
		return machine.Volume{}, errNotFound(id)
	}
	v := entry.Volume
	if err := change(&v); err != nil || reflect.DeepEqual(v, entry.Volume) {
		return entry.Volume, err
	}
	return v, m.recordLocked(v)
}

func (m *Manager) clearBusy(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if entry := m.entries[id]; entry != nil {
		entry.Busy = false
	}
}

// record commits a volume's state, and only then shows it. A new volume appears as busy.
func (m *Manager) record(v machine.Volume) error {
	m.recording.Lock()
	defer m.recording.Unlock()
	return m.recordLocked(v)
}

func (m *Manager) recordLocked(v machine.Volume) error {
	change := stream.Append(v.ID, v)
	if v.State == machine.Destroyed {
		change = journal.Forget(v.ID)
	}
	if err := m.opts.Commit(change); err != nil {
		return fmt.Errorf("record volume %s: %w", v.ID, err)
	}
	m.mu.Lock()
	switch entry := m.entries[v.ID]; {
	case v.State == machine.Destroyed:
		delete(m.entries, v.ID)
	case entry == nil:
		m.entries[v.ID] = newEntry(v, true)
	default:
		entry.Volume = v
	}
	m.mu.Unlock()
	m.opts.Observe(v)
	return nil
}
