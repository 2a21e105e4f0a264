package microvm

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"rouse/hostd/internal/sys/filelock"
	"rouse/internal/base/durable"
	"rouse/internal/model/machine"
)

const (
	// recordFile holds a template's snapshot record. Each version of a machine that uses the
	// template has a hard link to it, so the count of links says whether the template is in use.
	recordFile = "template.json"
	// templateRetry is how long runs do without a template that could not be made or used.
	templateRetry = time.Hour

	lockSuffix    = ".lock"
	failedSuffix  = ".failed"
	partialSuffix = ".partial"
)

// template is the directory of a snapshot from which any number of VMs can start. It has
// recordFile, stateFile and memoryFile, and for an app scratchFile. The directory appears whole, and never changes.
type template string

func (t template) path(name string) string { return filepath.Join(string(t), name) }

func (t template) exists() bool {
	_, err := os.Stat(string(t))
	return err == nil
}

// claim gives the caller the task of making the template, until it calls release. release is nil
// if the template exists, has failed lately, or is being made. A run does not wait for another's
// work, since it can boot in that time.
func (t template) claim() (release func()) {
	if t.exists() {
		return nil
	}
	if failed, err := os.Stat(string(t) + failedSuffix); err == nil && time.Since(failed.ModTime()) < templateRetry {
		return nil
	}
	lock, err := filelock.TryOpen(string(t) + lockSuffix)
	if err != nil {
		return nil
	}
	if t.exists() {
		filelock.Unlock(lock)
		return nil
	}
	return func() { filelock.Unlock(lock) }
}

// markFailed discards the template. If that fails, the next run finds out for itself that the template is of no use.
func (t template) markFailed() {
	_ = os.WriteFile(string(t)+failedSuffix, nil, 0o600)
	_ = errors.Join(os.RemoveAll(string(t)), os.RemoveAll(string(t)+partialSuffix))
}

// save ends a VMM, and makes its guest the template. scratch is the guest's scratch disk, if it has mounted that.
func (t template) save(ctx context.Context, p *vmmProcess, scratch *os.File) error {
	p.SnapshotMBps = 0 // a request may be waiting
	if err := p.save(ctx); err != nil {
		return p.explain(err)
	}
	saved, err := p.finishSnapshot()
	if err != nil {
		return err
	}
	partial := t + partialSuffix
	if err := cmp.Or(os.RemoveAll(string(partial)), os.Mkdir(string(partial), 0o700)); err != nil {
		return err
	}
	// QEMU opens even a private mapping's file for writing. Its templates are therefore never shared between apps.
	modes := map[string]os.FileMode{stateFile: 0o444, memoryFile: 0o444}
	if p.VMM == machine.QEMU {
		modes[memoryFile] = 0o666
	}
	for name, mode := range modes {
		path := partial.path(name)
		if err := cmp.Or(os.Rename(filepath.Join(p.dir, name), path), os.Chown(path, 0, 0), os.Chmod(path, mode)); err != nil {
			return err
		}
	}
	if scratch != nil {
		if err := copyToNewFile(partial.path(scratchFile), scratch); err != nil {
			return err
		}
	}
	record, _ := json.Marshal(saved) // this type always encodes
	if err := durable.WriteFile(partial.path(recordFile), record); err != nil {
		return err
	}
	return durable.Rename(string(partial), string(t))
}

// linkInto makes p a clone of the template, and records that the version in the directory usedBy uses the template.
func (t template) linkInto(p *vmmProcess, usedBy string) error {
	var saved snapshot
	record, err := os.ReadFile(t.path(recordFile))
	if err := cmp.Or(err, json.Unmarshal(record, &saved)); err != nil {
		return err
	}
	if err := saved.check(string(t)); err != nil {
		return err
	}
	p.clone = true
	p.devicesOnly = saved.DevicesOnly
	// These only keep the template from being collected, which would cost no more than making it again.
	reference := filepath.Join(usedBy, "template-"+filepath.Base(string(t)))
	_ = errors.Join(os.Remove(reference), os.Link(t.path(recordFile), reference), os.Chtimes(string(t), time.Time{}, time.Now()))
	return cmp.Or(
		os.Link(t.path(stateFile), filepath.Join(p.dir, stateFile)),
		os.Link(t.path(memoryFile), filepath.Join(p.dir, templateMemoryFile)),
	)
}

// addPlaceholder gives the VMM an empty disk that takes no space.
func (p *vmmProcess) addPlaceholder(name string, size int64) error {
	path := filepath.Join(p.dir, name)
	return cmp.Or(os.WriteFile(path, nil, 0o600), os.Truncate(path, size), os.Chown(path, p.uid, p.uid))
}

func copyToNewFile(path string, from *os.File) error {
	to, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(copySparse(to, from), to.Sync(), to.Close())
}

// copySparse replaces a file's content with another's, and keeps the holes.
func copySparse(to, from *os.File) error {
	info, err := from.Stat()
	if err != nil {
		return err
	}
	if err := cmp.Or(to.Truncate(0), to.Truncate(info.Size())); err != nil {
		return err
	}
	for offset := int64(0); ; {
		begin, err := from.Seek(offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) { // only a hole is left
			return nil
		}
		if err != nil {
			return err
		}
		if offset, err = from.Seek(begin, unix.SEEK_HOLE); err != nil {
			return err
		}
		if _, err := io.Copy(io.NewOffsetWriter(to, begin), io.NewSectionReader(from, begin, offset-begin)); err != nil {
			return err
		}
	}
}
