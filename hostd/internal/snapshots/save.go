package snapshots

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"rouse/internal/model/delta"
	"rouse/internal/model/machine"
)

// cleanUpTimeout bounds the removal of what a failed snapshot has stored.
const cleanUpTimeout = 10 * time.Minute

// Save adds a snapshot to a series. It asks source only for what has changed since the series' newest
// snapshot. Of about, it takes the app, the series and the volume's name.
func (r *Repository) Save(ctx context.Context, about machine.Snapshot, source delta.Source) (machine.Snapshot, error) {
	unlock, err := r.lock(about.Series)
	if err != nil {
		return about, err
	}
	defer unlock()
	refs, err := r.refs(ctx, about.App, about.Series)
	if err != nil {
		return about, err
	}
	if len(refs) >= machine.MaxSnapshots {
		return about, machine.Errorf(machine.ErrPrecondition, "the volume has %d snapshots, which is the most: destroy some", len(refs))
	}
	var base manifest
	if len(refs) > 0 {
		base, err = r.loadManifest(ctx, refs[len(refs)-1])
	}
	var saved machine.Snapshot
	if err == nil {
		saved, err = r.saveOnto(ctx, base, about, source)
	}
	if errors.Is(err, errUnreadable) { // a damaged snapshot must not keep good ones from being taken
		saved, err = r.saveOnto(ctx, manifest{}, about, source)
	}
	if err != nil && ctx.Err() == nil {
		cleaning, cancel := context.WithTimeout(ctx, cleanUpTimeout)
		defer cancel()
		_ = r.collect(cleaning, about.App, about.Series) // the series' next deletion tries again
	}
	return saved, err
}

// saveOnto stores a snapshot that shares what it can with base, which may be the zero manifest.
func (r *Repository) saveOnto(ctx context.Context, base manifest, about machine.Snapshot, source delta.Source) (machine.Snapshot, error) {
	m := manifest{Snapshot: about}
	chunks := r.chunksOf(about.App, about.Series)
	err := source.Read(ctx, base.Mark, func(changes *delta.Reader) (err error) {
		m.Mark = changes.Mark
		m.CreatedAt = changes.TakenAt
		m.VolumeBytes = changes.Bytes
		if !changes.Whole && changes.Bytes != base.VolumeBytes {
			return errors.New("the changes are not those of the last snapshot's volume")
		}
		m.Pages, err = chunks.savePages(ctx, base.Pages, changes)
		return err
	})
	if err != nil {
		return about, err
	}
	m.ID = machine.SnapshotPrefix + machine.NewID()
	m.Place = r.place
	m.Status = "created"
	m.AddedBytes = chunks.added.Load()
	data, err := json.Marshal(m)
	if err != nil {
		return about, err
	}
	name := ref{m.App, m.Series, m.ID, m.CreatedAt}.name()
	if err := r.store.put(ctx, name, r.codec.encode(name, data)); err != nil || base.ID == "" {
		return m.Snapshot, err
	}
	// Another cluster may have deleted the base meanwhile, with the chunks that this snapshot shares.
	if _, err := r.loadManifest(ctx, ref{base.App, base.Series, base.ID, base.CreatedAt}); errors.Is(err, errMissing) {
		return about, cmp.Or(r.store.remove(ctx, name), err)
	}
	return m.Snapshot, nil
}

// savePages stores a delta's chunks, and returns the hashes of the pages that they make of the base's.
func (s *chunkSet) savePages(ctx context.Context, base []hash, changes *delta.Reader) ([]hash, error) {
	before := make([]hash, pagesFor(changes.Bytes))
	copy(before, base)
	after := make([]hash, len(before))
	if !changes.Whole {
		copy(after, before)
	}
	var open *pageWriter
	finish := func() (err error) {
		if open != nil {
			after[open.number], err = open.finish(ctx, before[open.number])
			open = nil
		}
		return err
	}
	err := changes.Each(func(index int, chunk []byte) (err error) {
		if number := index / chunksPerPage; open == nil || open.number != number {
			if err := finish(); err != nil {
				return err
			}
			if open, err = s.openPage(ctx, number, before[number], changes.Whole); err != nil {
				return err
			}
		}
		return open.set(index%chunksPerPage, chunk)
	})
	return after, cmp.Or(finish(), err)
}

// pageWriter stores one page's chunks, several at once.
type pageWriter struct {
	chunks        *chunkSet
	number        int
	before, after *page
	storing       *errgroup.Group
	// failed ends at the first error.
	failed context.Context
}

func (s *chunkSet) openPage(ctx context.Context, number int, base hash, whole bool) (*pageWriter, error) {
	before, err := s.loadPage(ctx, base)
	if err != nil {
		return nil, err
	}
	w := &pageWriter{chunks: s, number: number, before: before, after: new(page)}
	if !whole {
		*w.after = *before
	}
	w.storing, w.failed = errgroup.WithContext(ctx)
	w.storing.SetLimit(atOnce)
	return w, nil
}

func (w *pageWriter) set(i int, chunk []byte) error {
	chunk = bytes.Clone(chunk)
	w.storing.Go(func() (err error) {
		w.after[i], err = w.chunks.put(w.failed, chunk, w.before[i])
		return err
	})
	return context.Cause(w.failed)
}

func (w *pageWriter) finish(ctx context.Context, base hash) (hash, error) {
	if err := w.storing.Wait(); err != nil {
		return hash{}, err
	}
	return w.chunks.putPage(ctx, w.after, base)
}
