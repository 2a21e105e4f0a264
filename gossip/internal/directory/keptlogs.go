package directory

import (
	"slices"

	"rouse/gossip/internal/record"
)

// KeptLogs says that a host has logs of an app's destroyed machines. The record's name is the
// app's id, so it does not apply to a later app of the same name.
type KeptLogs struct {
	App string `json:"app"`
}

// AppID returns the id in an app's record. Unlike App, it makes none up for an app that only has machines.
func (d *Directory) AppID(name string) (id string, exists bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if app := d.apps[name]; app != nil {
		return app.ID, true
	}
	return "", false
}

// LogKeepers returns the hosts that have logs of an app's destroyed machines, sorted.
func (d *Directory) LogKeepers(app string) (hosts []string) {
	id, exists := d.AppID(app)
	if !exists {
		return nil
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	for ref := range d.keptLogs[id] {
		if !d.removedLocked(ref.Host) {
			hosts = append(hosts, ref.Host)
		}
	}
	slices.Sort(hosts)
	return hosts
}

func (d *Directory) putKeptLogsLocked(ref Ref, value []byte) error {
	kept, err := record.Decode[KeptLogs](value, nil)
	if kept == nil {
		removeRef(d.keptLogs, ref.Name, ref)
		return err
	}
	addRef(d.keptLogs, ref.Name, ref)
	return nil
}
