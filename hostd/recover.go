package hostd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"rouse/hostd/internal/journal"
	"rouse/internal/model/machine"
)

// mismatchError is a setting that does not suit the machines in the log.
type mismatchError string

func (m mismatchError) Error() string { return string(m) }

// load opens the log and reads each machine's newest entries.
func (h *Host) load() (err error) {
	path := filepath.Join(h.opts.Dir, "machines.db")
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		// A new log would orphan these machines, which may be running.
		for _, dir := range []string{h.machinesDir(), h.volumesDir()} {
			if left, _ := os.ReadDir(dir); len(left) > 0 {
				return fmt.Errorf("%s is missing, but %s holds %s: see `rouse restore --help`", path, dir, filepath.Base(dir))
			}
		}
	}
	if h.journal, err = journal.Open(path); err != nil {
		return err
	}
	ids, err := h.journal.IDs()
	isVolume := func(id string) bool { return strings.HasPrefix(id, machine.VolumePrefix) }
	for _, id := range ids { // first, since machines have them
		if isVolume(id) {
			err = errors.Join(err, h.loadVolume(id))
		}
	}
	for _, id := range slices.DeleteFunc(ids, isVolume) {
		err = errors.Join(err, h.loadMachine(id))
	}
	if wrong, ok := errors.AsType[mismatchError](err); ok {
		return errors.Join(wrong, h.journal.Close())
	} else if err != nil {
		return fmt.Errorf("%s cannot be read, and was left untouched: %w", path, errors.Join(err, h.journal.Close()))
	}
	return nil
}

func (h *Host) loadMachine(id string) error {
	specs, specErr := specStream.Newest(h.journal, id, 1)
	latest, progressErr := progressStream.Newest(h.journal, id, 1)
	claimed, claimErr := leaseStream.Newest(h.journal, id, 1)
	if err := errors.Join(specErr, progressErr, claimErr); err != nil {
		return err
	}
	if len(specs) == 0 || len(latest) == 0 {
		return fmt.Errorf("the entries of machine %s are incomplete", id)
	}
	m := h.newActor(specs[0], latest[0])
	m.journaledSpec = m.spec
	m.journaled = true
	m.needsAdoption = true
	m.leases = append(claimed, leases{})[0]
	if _, known := m.Intent.Operation.definition(); m.busy() && !known {
		return fmt.Errorf("machine %s is in the middle of %q, which this release does not know", id, m.Intent.Operation)
	}
	if !h.opts.Node.Host {
		return mismatchError("this node has machines, so it needs the host role (--roles) until they are destroyed")
	}
	if region := m.spec.Region; region != h.opts.Node.Region {
		return mismatchError(fmt.Sprintf("this node has machines in region %s, so it needs --region %[1]s until they are destroyed", region))
	}
	if err := cmp.Or(m.loadDriverAndAddress(m.spec), m.loadDriverAndAddress(cmp.Or(m.Intent.Next, m.spec))); err != nil {
		return err
	}
	m.syncReservation()
	return h.addLocked(m) // nothing else has the host yet
}

// loadDriverAndAddress keeps the driver and the address that an earlier daemon gave a version.
func (m *machineActor) loadDriverAndAddress(spec *machine.Spec) error {
	h := m.host
	if !slices.Contains(h.opts.Node.Drivers, spec.Driver) {
		return mismatchError(fmt.Sprintf("this node has %s machines, so --driver must include %[1]s until they are destroyed", spec.Driver))
	}
	if !spec.IP.IsValid() {
		return nil
	}
	h.drivers.subnet = cmp.Or(h.drivers.subnet, spec.IP.Masked())
	if h.drivers.subnet != spec.IP.Masked() {
		return mismatchError(fmt.Sprintf("this node has machines in %s, so --subnet must be that until they are destroyed", spec.IP.Masked()))
	}
	m.address = spec.IP.Addr()
	h.addresses[spec.IP.Addr()] = spec.ID
	return nil
}

// Recover tells the gate of every machine. Then, in the background, it adopts
// those that still run, learns how the others ended, and resumes unfinished
// operations. An operation on a machine waits for that machine's recovery.
func (h *Host) Recover() {
	h.recoverVolumes()
	h.every(collectInterval, h.collectImages)
	if h.drivers.firewall != nil {
		h.every(firewallCheckInterval, h.repairFirewall)
	}
	var active, atRest []*machineActor
	for _, m := range h.actors() {
		m.opLock <- struct{}{}
		m.publish()
		if hasRun(m) || m.busy() || !m.State.Settled() {
			active = append(active, m)
		} else {
			atRest = append(atRest, m)
		}
		<-m.opLock
	}
	for _, m := range active {
		h.tasks.Go(m.reconcile)
	}
	h.tasks.Go(func() {
		for _, m := range atRest { // there may be thousands, and each is quick
			m.reconcile()
		}
	})
}

// adopt takes over what an earlier daemon left of the machine, including a wake
// that it had no time to record.
func (m *machineActor) adopt(ctx context.Context) (err error) {
	var woke bool
	if hasRun(m) {
		instance, err := m.host.driverOf(m.spec).Adopt(ctx, m.forDriver(m.spec), m.Run)
		if err != nil {
			return err
		}
		m.attach(instance)
		m.publish()
		woke = !m.exited() && !instance.FoundSuspended()
	} else if woke, err = m.host.driverOf(m.spec).Launched(m.forDriver(m.spec), m.Run+1); err != nil {
		return err
	}
	if woke && m.State.Asleep() && !m.busy() {
		m.Intent = wakeIntent
	}
	if m.Intent.Launch { // it was claimed of the earlier daemon
		m.claimed = cmp.Or(m.Intent.Next, m.spec).Config.Guest.Needs()
		m.syncReservation()
	}
	m.needsAdoption = false
	m.stalledTries = 0
	return nil
}
