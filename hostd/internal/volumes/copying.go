package volumes

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"rouse/hostd/internal/volumeserver"
	"rouse/internal/base/durable"
	"rouse/internal/model/delta"
	"rouse/internal/model/machine"
)

// A copy is made in three steps: BeginCopy, Copy once or more, and FinishCopy. Until the last, its
// file has another name, and a restart of the node destroys it.

const (
	newSuffix = ".new"
	// chunksPerSync keeps a copy from filling the host's memory with pages that are yet to be written.
	chunksPerSync = 64
	// abandonedAfter is how long a copy may wait for its next step.
	abandonedAfter = time.Hour
)

// BeginCopy makes a volume that is to get its data from Copy.
func (m *Manager) BeginCopy(app, name string, sizeGB int) (machine.Volume, error) {
	if !m.opts.Tasks.Enter() {
		return machine.Volume{}, m.opts.ErrClosing
	}
	defer m.opts.Tasks.Leave()
	v, err := m.add(app, name, sizeGB, true)
	if err != nil {
		return v, err
	}
	defer m.clearBusy(v.ID)
	if err = durable.Mkdir(m.opts.Dir); err == nil {
		err = os.WriteFile(File(m.opts.Dir, v.ID)+newSuffix, nil, 0o600)
	}
	if err != nil {
		return v, errors.Join(err, m.finishDestroy(v))
	}
	return v, nil
}

// Copy brings a copy up to date with the delta that open returns, and reports how many bytes that
// changed. They are on disk when it returns.
func (m *Manager) Copy(ctx context.Context, app, id string, open delta.Source) (changed int64, err error) {
	ctx, entry, release, err := m.hold(ctx, app, id)
	if err != nil {
		return 0, err
	}
	defer release()
	u := entry.use
	if !entry.Copying || !u.copying.TryLock() {
		return 0, machine.Errorf(machine.ErrPrecondition, "volume %s is not waiting for data", id)
	}
	defer u.copying.Unlock()
	u.complete = false
	err = open.Read(ctx, u.copied.Mark, func(r *delta.Reader) error {
		if r.Whole {
			u.copied = delta.Header{}
		} else if r.Bytes != u.copied.Bytes {
			return errors.New("the data is not that of the copy's source")
		}
		if changed, err = m.apply(entry.Volume, r); err == nil {
			u.copied = r.Header
			u.complete = true
		}
		return err
	})
	if err != nil {
		return 0, causeOr(ctx, err)
	}
	return changed, nil
}

func (m *Manager) apply(v machine.Volume, r *delta.Reader) (changed int64, err error) {
	if r.SizeGB() > v.SizeGB {
		return 0, machine.Errorf(machine.ErrInvalid, "the data needs a volume of %d GB, and not %d", r.SizeGB(), v.SizeGB)
	}
	file, err := os.OpenFile(File(m.opts.Dir, v.ID)+newSuffix, os.O_RDWR, 0)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	if r.Whole {
		if err := cmp.Or(file.Truncate(0), file.Truncate(r.Bytes), durable.Reserve(file.Name(), r.Bytes)); err != nil {
			return 0, machine.Errorf(machine.ErrNoRoom, "%w", err)
		}
	}
	zeros := make([]byte, delta.ChunkSize)
	err = r.Each(func(index int, chunk []byte) error {
		if chunk == nil {
			chunk = zeros
		}
		changed += delta.ChunkSize
		if _, err := file.WriteAt(chunk, int64(index)*delta.ChunkSize); err != nil || changed%(chunksPerSync*delta.ChunkSize) != 0 {
			return err
		}
		return file.Sync()
	})
	return changed, cmp.Or(err, file.Sync())
}

// FinishCopy makes a complete copy a volume like any other, with what edit sets.
func (m *Manager) FinishCopy(app, id string, edit func(*machine.Volume)) (machine.Volume, error) {
	if !m.opts.Tasks.Enter() {
		return machine.Volume{}, m.opts.ErrClosing
	}
	defer m.opts.Tasks.Leave()
	entry, err := m.markBusy(app, id)
	if err != nil {
		return machine.Volume{}, err
	}
	defer m.clearBusy(id)
	v := entry.Volume
	u := entry.use
	u.copying.Lock()
	defer u.copying.Unlock()
	if !v.Copying || !u.complete {
		return v, machine.Errorf(machine.ErrPrecondition, "volume %s is not a complete copy", id)
	}
	u.complete = false // a second try would find no file
	path := File(m.opts.Dir, id)
	if err := durable.Rename(path+newSuffix, path); err != nil {
		return v, err
	}
	if u.copied.Bytes < gigabytes(v.SizeGB) {
		if err := m.runStep("grow", v, m.grow); err != nil {
			return v, err
		}
	}
	v.State = machine.Created
	v.Copying = false
	edit(&v)
	return v, m.record(v)
}

// Digest returns a hash of a volume or a copy that nothing is writing to.
func (m *Manager) Digest(ctx context.Context, id string) (string, error) {
	entry, found := m.Get(id)
	if !found {
		return "", errNotFound(id)
	}
	path := File(m.opts.Dir, id)
	if !entry.Copying {
		return volumeserver.Digest(path, ctx.Err)
	}
	ctx, _, release, err := m.hold(ctx, entry.App, id) // or a large copy would count as abandoned
	if err != nil {
		return "", err
	}
	defer release()
	return volumeserver.Digest(path+newSuffix, ctx.Err)
}

// DestroyAbandonedCopies destroys the copies that nobody has gone on with.
func (m *Manager) DestroyAbandonedCopies() {
	for _, entry := range m.List() {
		m.mu.RLock()
		abandoned := entry.Copying && len(entry.use.holds) == 0 && time.Since(entry.use.idleSince) > abandonedAfter
		m.mu.RUnlock()
		if !abandoned {
			continue
		}
		if _, err := m.Destroy(entry.App, entry.ID); err != nil {
			m.opts.Logger.Warn("an unfinished copy of a volume was not destroyed", "volume", entry.ID, "error", err)
		}
	}
}
