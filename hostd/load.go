package hostd

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"rouse/hostd/internal/journal"
	"rouse/hostd/internal/volumes"
	"rouse/internal/model/machine"
)

// mismatchError says that one of the node's settings does not suit the machines or volumes in
// the journal. The journal itself is sound.
type mismatchError string

func (e mismatchError) Error() string { return string(e) }

func mismatchf(format string, args ...any) error { return mismatchError(fmt.Sprintf(format, args...)) }

// openJournal opens the journal, and loads every volume and machine from it. If it fails, the journal is closed.
func (h *Host) openJournal() (err error) {
	path := filepath.Join(h.opts.Dir, "machines.db")
	if err := h.checkJournalNotLost(path); err != nil {
		return err
	}
	if h.journal, err = journal.Open(path); err != nil {
		return err
	}
	loadErr := h.loadAll()
	if loadErr == nil {
		return nil
	}
	closeErr := h.journal.Close()
	if mismatch, ok := errors.AsType[mismatchError](loadErr); ok {
		return errors.Join(mismatch, closeErr)
	}
	return fmt.Errorf("%s cannot be read, and was left untouched: %w", path, errors.Join(loadErr, closeErr))
}

// checkJournalNotLost refuses a directory that has machines or volumes but no journal. A new
// journal would orphan them, and the machines may be running.
func (h *Host) checkJournalNotLost(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, dir := range []string{machinesDir(h.opts.Dir), volumesDir(h.opts.Dir)} {
		if entries, _ := os.ReadDir(dir); len(entries) > 0 {
			return fmt.Errorf("%s is missing, but %s holds %s: see `rouse restore --help`", path, dir, filepath.Base(dir))
		}
	}
	return nil
}

// loadAll loads the volumes first, since loading a machine attaches its volume.
func (h *Host) loadAll() error {
	ids, err := h.journal.IDs()
	errs := []error{err}
	for _, id := range ids {
		if volumes.IsID(id) {
			errs = append(errs, h.loadVolume(id))
		}
	}
	for _, id := range ids {
		if !volumes.IsID(id) {
			errs = append(errs, h.loadMachine(id))
		}
	}
	return errors.Join(errs...)
}

func (h *Host) loadVolume(id string) error {
	v, err := h.volumes.Load(h.journal, id)
	if err != nil {
		return err
	}
	if !h.opts.Node.Host || v.Region != h.opts.Node.Region {
		return mismatchf("this node has volumes, so it needs the host role and --region %s until they are destroyed", v.Region)
	}
	return nil
}

// loadMachine needs no lock, since nothing else has the host yet.
func (h *Host) loadMachine(id string) error {
	spec, p, err := readMachine(h.journal, id)
	if err != nil {
		return err
	}
	m := h.newActor(spec, p)
	m.journaledSpec = spec
	m.journaled = true
	m.needsAdoption = true
	if m.leases, _, err = leaseStream.Latest(h.journal, id); err != nil {
		return err
	}
	if _, known := m.Intent.Operation.definition(); m.hasIntent() && !known {
		return fmt.Errorf("machine %s is in the middle of %q, which this release does not know", id, m.Intent.Operation)
	}
	if !h.opts.Node.Host {
		return mismatchf("this node has machines, so it needs the host role (--roles) until they are destroyed")
	}
	if spec.Region != h.opts.Node.Region {
		return mismatchf("this node has machines in region %s, so it needs --region %[1]s until they are destroyed", spec.Region)
	}
	if err := m.loadDriverAndAddress(spec); err != nil {
		return err
	}
	if next := m.Intent.Next; next != nil {
		if err := m.loadDriverAndAddress(next); err != nil {
			return err
		}
	}
	m.syncReservation()
	return h.addLocked(m)
}

// loadDriverAndAddress checks that the node still has the driver and the subnet that an earlier
// daemon gave a version, and marks the version's address as taken.
func (m *machineActor) loadDriverAndAddress(spec *machine.Spec) error {
	h := m.host
	if !slices.Contains(h.opts.Node.Drivers, spec.Driver) {
		return mismatchf("this node has %s machines, so --driver must include %[1]s until they are destroyed", spec.Driver)
	}
	if !spec.IP.IsValid() {
		return nil
	}
	subnet := spec.IP.Masked()
	h.drivers.subnet = cmp.Or(h.drivers.subnet, subnet)
	if h.drivers.subnet != subnet {
		return mismatchf("this node has machines in %s, so --subnet must be that until they are destroyed", subnet)
	}
	m.address = spec.IP.Addr()
	h.addresses[m.address] = spec.ID
	return nil
}
