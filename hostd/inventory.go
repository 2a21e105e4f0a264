package hostd

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"maps"
	"slices"

	"rouse/internal/model/machine"
)

// Get returns a machine's status. A machine with auto_destroy is still found for a while after its end.
func (h *Host) Get(id string) (machine.Status, error) {
	m, err := h.find(id)
	if err == nil {
		return m.currentStatus(), nil
	}
	if t, found := h.findTombstone(id); found {
		return t.status, nil
	}
	return machine.Status{}, err
}

// Apps returns the names of the apps that have machines here.
func (h *Host) Apps() []string {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return slices.Sorted(maps.Keys(h.apps))
}

// List returns an app's machines, oldest first.
func (h *Host) List(app string) []machine.Status {
	h.mu.RLock()
	machines := slices.Collect(maps.Values(h.apps[app]))
	h.mu.RUnlock()
	statuses := statusesOf(machines)
	slices.SortFunc(statuses, func(a, b machine.Status) int { return machine.ByAge(a.Spec, b.Spec) })
	return statuses
}

// Wait returns the first status of a machine that satisfies reached. If the
// wait ends otherwise, it returns the latest status with the error.
func (h *Host) Wait(ctx context.Context, id string, reached func(machine.Status) bool) (machine.Status, error) {
	m, err := h.find(id)
	if err != nil {
		return machine.Status{}, err
	}
	for {
		status, changed := m.watchStatus()
		if reached(status) {
			return status, nil
		}
		if status.State == machine.Destroyed {
			return status, errNoMachine(id)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return status, ctx.Err()
		}
	}
}

// Events returns up to limit of a machine's events, newest first.
func (h *Host) Events(id string, limit int) ([]machine.Event, error) {
	if t, found := h.findTombstone(id); found {
		return withIDs(id, slices.Clone(t.events[:min(limit, len(t.events))])), nil
	}
	events, err := eventStream.Newest(h.journal, id, limit)
	return withIDs(id, events), err
}

// withIDs gives events the ids that Fly's clients require. Only equal events of one millisecond share one.
func withIDs(machineID string, events []machine.Event) []machine.Event {
	for i, e := range events {
		sum := sha256.Sum256(fmt.Appendln(nil, machineID, e.Timestamp, e.Type, e.Status, e.User, e.Detail))
		events[i].ID = base32.StdEncoding.EncodeToString(sum[:])[:26]
	}
	return events
}

// Versions returns a machine's current version and its latest few before that, newest first.
func (h *Host) Versions(id string) ([]machine.Version, error) {
	earlier, err := earlierVersionStream.Newest(h.journal, id, earlierVersionStream.Keep)
	status, missing := h.Get(id)
	if err := cmp.Or(missing, err); err != nil {
		return nil, err
	}
	return slices.Insert(earlier, 0, machine.Version{ID: status.Version, Config: status.Config}), nil
}

func statusesOf(machines []*machineActor) []machine.Status {
	statuses := make([]machine.Status, len(machines))
	for i, m := range machines {
		statuses[i] = m.currentStatus()
	}
	return statuses
}

func errNoMachine(id string) error {
	return machine.Errorf(machine.ErrNotFound, "machine not found: %q", id)
}

func (h *Host) find(id string) (*machineActor, error) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	if m := h.machines[id]; m != nil {
		return m, nil
	}
	return nil, errNoMachine(id)
}

func (h *Host) actors() []*machineActor {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return slices.Collect(maps.Values(h.machines))
}

// addLocked registers a machine under its id and its name, and attaches its volume. The machine
// keeps the volume until it is destroyed.
func (h *Host) addLocked(m *machineActor) error {
	app := m.spec.App
	name := m.spec.Name
	if h.apps[app][name] != nil {
		return machine.Errorf(machine.ErrNameTaken, "app %s already has a machine named %s", app, name)
	}
	if config := &m.spec.Config; len(config.Mounts) > 0 {
		if err := h.volumes.Attach(app, config.Mount().Volume, m.spec.ID); err != nil {
			return err
		}
	}
	if h.apps[app] == nil {
		h.apps[app] = map[string]*machineActor{}
	}
	h.machines[m.spec.ID] = m
	h.apps[app][name] = m
	return nil
}

// remove frees a machine's address, and undoes addLocked.
func (h *Host) remove(m *machineActor) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.addresses, m.address)
	if h.machines[m.spec.ID] == nil {
		return // the machine was never added, and another may have its name or volume
	}
	h.volumes.Detach(m.spec.Config.Mount().Volume)
	delete(h.machines, m.spec.ID)
	delete(h.apps[m.spec.App], m.spec.Name)
	if len(h.apps[m.spec.App]) == 0 {
		delete(h.apps, m.spec.App)
	}
}
