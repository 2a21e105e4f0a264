package volumes

import (
	"fmt"

	"rouse/hostd/internal/journal"
	"rouse/internal/model/machine"
)

// Load adds a volume from the journal. One with an unfinished operation stays busy until
// Recover has finished that operation.
func (m *Manager) Load(j *journal.Journal, id string) (machine.Volume, error) {
	v, err := read(j, id)
	if err != nil {
		return v, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.entries[id] = newEntry(v, v.State != machine.Created)
	return v, nil
}

// Recover calls Observe for every volume, and finishes unfinished operations in the background.
func (m *Manager) Recover() {
	for _, entry := range m.List() {
		m.opts.Observe(entry.Volume)
		if entry.State != machine.Created {
			m.opts.Tasks.Go(func() { m.finishRecovered(entry.Volume) })
		}
	}
}

func (m *Manager) finishRecovered(v machine.Volume) {
	defer m.clearBusy(v.ID)
	finish := m.finishDestroy
	if v.State == machine.Creating && !v.Copying { // nobody is left to finish a copy
		finish = m.finishCreate
	}
	if err := finish(v); err != nil {
		m.opts.Logger.Error("an operation on a volume was not finished", "error", err)
	}
}

// CancelIntent returns the change that marks a volume as created, for a journal from a backup.
// An old intent would otherwise format or erase the volume's file, or a copy put in its place.
func CancelIntent(j *journal.Journal, id string) (journal.Change, error) {
	v, err := read(j, id)
	if err != nil {
		return nil, err
	}
	v.State = machine.Created
	v.Copying = false
	return stream.Append(id, v), nil
}

func read(j *journal.Journal, id string) (machine.Volume, error) {
	v, found, err := stream.Latest(j, id)
	if err == nil && !found {
		err = fmt.Errorf("the entries of volume %s are incomplete", id)
	}
	return v, err
}
