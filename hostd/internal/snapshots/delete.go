package snapshots

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"time"

	"rouse/internal/base/tasks"
)

// Deletion chooses among the snapshots of one series: the one with ID, and those taken before Before but for Keep.
type Deletion struct {
	App    string    `json:"app"`
	Series string    `json:"series"`
	ID     string    `json:"id,omitempty"`
	Before time.Time `json:"before,omitzero"`
	Keep   string    `json:"keep,omitempty"`
	// Shared is set if another cluster may be adding to the series. Chunks then go only with the last snapshot.
	Shared bool `json:"shared,omitempty"`
}

// Delete removes snapshots, with the chunks that no other has, and returns how many the series has left.
func (r *Repository) Delete(ctx context.Context, d Deletion) (left int, err error) {
	unlock, err := r.lock(d.Series)
	if err != nil {
		return 0, err
	}
	defer unlock()
	refs, err := r.refs(ctx, d.App, d.Series)
	chosen := slices.DeleteFunc(slices.Clone(refs), func(of ref) bool { return of.id != d.ID && (!of.at.Before(d.Before) || of.id == d.Keep) })
	if err != nil || len(chosen) == 0 && len(refs) > 0 {
		return len(refs), err
	}
	if err := cmp.Or(tasks.Each(chosen, func(of ref) error { return r.store.remove(ctx, of.name()) })...); err != nil {
		return len(refs), r.explain(err)
	}
	left = len(refs) - len(chosen)
	if d.Shared && left > 0 {
		return left, nil
	}
	return left, r.explain(r.collect(ctx, d.App, d.Series))
}

// collect removes the chunks that none of a series' snapshots has. If it cannot read one of them, it removes nothing.
func (r *Repository) collect(ctx context.Context, app, series string) error {
	refs, err := r.refs(ctx, app, series)
	if err != nil {
		return err
	}
	chunks := r.chunksOf(app, series)
	pages := map[hash]bool{}
	used := map[hash]bool{}
	for _, of := range refs {
		if err := chunks.addUsed(ctx, of, pages, used); err != nil {
			return fmt.Errorf("no space is freed while snapshot %s cannot be read: %w", of.id, err)
		}
	}
	names, err := r.store.list(ctx, chunks.dir)
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		var sum hash
		return sum.UnmarshalText([]byte(name)) == nil && (pages[sum] || used[sum])
	})
	return cmp.Or(tasks.Each(names, func(name string) error { return r.store.remove(ctx, path.Join(chunks.dir, name)) })...)
}

// addUsed adds a snapshot's pages and chunks to the sets.
func (s *chunkSet) addUsed(ctx context.Context, of ref, pages, chunks map[hash]bool) error {
	m, err := s.loadManifest(ctx, of)
	if err != nil {
		return fmt.Errorf("it %w", err)
	}
	for _, sum := range m.Pages {
		if pages[sum] {
			continue
		}
		p, err := s.loadPage(ctx, sum)
		if err != nil {
			return err
		}
		pages[sum] = true
		for _, chunk := range p {
			chunks[chunk] = true
		}
	}
	return nil
}
