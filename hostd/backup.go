package hostd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"rouse/hostd/internal/drivers/driver"
	"rouse/hostd/internal/journal"
	"rouse/internal/base/durable"
	"rouse/internal/base/tasks"
	"rouse/internal/model/machine"
)

// SnapshotLog returns a copy of machines.db, for AdaptLog to make usable again.
func (h *Host) SnapshotLog() ([]byte, error) { return h.journal.Snapshot() }

// CheckLog says why Open would refuse the machines.db at path, or that there is none.
func CheckLog(path string) error { return journal.Verify(path) }

// AdaptLog brings an old log, at path, and a host's directory in line with each other, and
// returns what the operator has to know. No host may have the directory. Every run there is
// ended, since the log may not know of it, and what the log lacks is moved aside. It can be
// repeated with a fresh copy of the log.
func AdaptLog(ctx context.Context, path, dir string) (notes []string, err error) {
	log, err := journal.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	h := &Host{opts: Options{Dir: dir}, journal: log}
	ids, err := log.IDs()
	var changes []journal.Change
	for _, id := range ids {
		rewind := h.rewind
		if strings.HasPrefix(id, machine.VolumePrefix) {
			if _, missing := os.Stat(h.volumeFile(id)); missing != nil {
				notes = append(notes, fmt.Sprintf("volume %s has no file: put its copy at %s, or destroy it with its machine", id, h.volumeFile(id)))
			}
			rewind = h.keepVolume
		}
		change, failed := rewind(id)
		changes = append(changes, change)
		err = errors.Join(err, failed)
	}
	machines := pathsIn(h.machinesDir(), `^[0-9a-f]{14}$`)
	volumes := pathsIn(h.volumesDir(), `^`+machine.VolumePrefix+`[0-9a-f]{14}\.ext4$`)
	if err == nil {
		err = errors.Join(tasks.Each(machines, func(dir string) error { return endRunIn(ctx, dir) })...)
	}
	for i, files := range slices.Concat(machines, volumes) {
		if name := filepath.Base(files); err == nil && !slices.Contains(ids, strings.TrimSuffix(name, ".ext4")) {
			aside := filepath.Join(dir, "unlisted", name)
			err = errors.Join(durable.Mkdir(filepath.Dir(aside)), durable.Rename(files, aside))
			notes = append(notes, fmt.Sprintf("%s is newer than the backup, and is now at %s", name, aside))
			if i >= len(machines) {
				notes = append(notes, "that is the ONLY COPY of a volume's data, and a deploy makes an empty volume in its place: see docs/operations.md")
			}
		}
	}
	if err != nil {
		return notes, err
	}
	return notes, log.Commit(changes...)
}

// pathsIn leaves out what is not named as a host names it, in case dir is somebody else's.
func pathsIn(dir, pattern string) (paths []string) {
	entries, _ := os.ReadDir(dir) // a new disk has none
	ours := regexp.MustCompile(pattern)
	for _, entry := range entries {
		if ours.MatchString(entry.Name()) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

// keepVolume keeps its file, or a copy put there later, from being formatted, or erased, on an old intent.
func (h *Host) keepVolume(id string) (journal.Change, error) {
	latest, err := volumeStream.Newest(h.journal, id, 1)
	if len(latest) == 0 {
		return nil, errors.Join(err, fmt.Errorf("the entries of volume %s are incomplete", id))
	}
	latest[0].State = machine.Created
	return volumeStream.Append(id, latest[0]), nil
}

// rewind leaves a machine with no run. One that ran will be started, unless it is a job, which
// may have finished since. Of the operations that were under way only a destroy goes on.
func (h *Host) rewind(id string) (journal.Change, error) {
	latest, err := progressStream.Newest(h.journal, id, 1)
	specs, specErr := specStream.Newest(h.journal, id, 1)
	if len(latest) == 0 || len(specs) == 0 {
		return nil, errors.Join(err, specErr, fmt.Errorf("the entries of machine %s are incomplete", id))
	}
	was := latest[0]
	now := time.Now().UTC()
	p := progress{State: machine.Stopped, Since: now, Run: was.Run, LastExit: was.LastExit, Slept: was.Slept, Restored: true}
	switch config := &specs[0].Config; {
	case was.Intent.Operation == opDestroy, config.AutoDestroy:
		p.Intent = intent{Operation: opDestroy, Source: machine.SourceHost}
	case config.Schedule != "", config.Service() == nil && config.Restart.Policy == machine.RestartNo, was.Intent.Operation == opStop:
	case was.State == machine.Started, was.State == machine.Restarting, was.Intent.Launch:
		p.State = machine.Restarting
		p.RetryAt = now
	}
	return progressStream.Append(id, p), nil
}

// restoreFiles makes the files of a machine from a backup again, if they have gone since.
func (m *machineActor) restoreFiles() error {
	if !m.Restored {
		return nil
	}
	disk := m.forDriver(m.spec)
	var err error
	if _, missing := os.Stat(disk.VersionDir()); missing != nil {
		if err = m.host.fetchImage(m.spec.Config.Image); err == nil {
			err = m.prepare(m.spec)
		}
		if err != nil {
			err = errors.Join(err, driver.RemoveTree(disk.VersionDir()))
		}
	}
	m.Restored = err != nil
	if m.Restored {
		return fmt.Errorf("its files are not in the backup, so deploy the app again: %w", err)
	}
	return nil
}
