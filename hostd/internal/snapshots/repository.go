// Package snapshots keeps volumes' snapshots in a place: a host's directory, or an S3 bucket.
//
//	APP/snapshots/SERIES.UNIXNANO.ID   a manifest, with the hashes of the volume's pages
//	APP/chunks/SERIES/HASH             a page, with the hashes of 1,024 chunks; or a chunk
//
// The snapshots of one series share the pages and chunks that they have in common, and each is whole
// without the others. A manifest is written last and removed first, so a crash leaves only
// chunks that nothing names, and the series' next deletion removes those.
//
// A bucket gives no lock that can be trusted, so only one node at a time may change a series.
package snapshots

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/model/delta"
	"rouse/internal/model/machine"
)

// store has objects by name. A put is whole or not at all, and is durable when it returns.
type store interface {
	put(ctx context.Context, name string, data []byte) error
	// get fails with fs.ErrNotExist for a missing object, and remove does not.
	get(ctx context.Context, name string) ([]byte, error)
	remove(ctx context.Context, name string) error
	// list returns the last elements of the names in a directory.
	list(ctx context.Context, dir string) ([]string, error)
}

// Repository is one place's snapshots. It is safe for concurrent use.
type Repository struct {
	place string
	store store
	codec codec

	mu       sync.Mutex
	changing map[string]bool // by series
}

func newRepository(place string, s store, c codec) *Repository {
	return &Repository{place: place, store: s, codec: c, changing: map[string]bool{}}
}

type manifest struct {
	machine.Snapshot
	Mark  delta.Mark `json:"mark"`
	Pages []hash     `json:"pages"`
}

// ref is what a manifest's name says, which is enough to find the newest and to expire the oldest.
type ref struct {
	app, series, id string
	at              time.Time
}

func (r ref) name() string {
	return fmt.Sprintf("%s/snapshots/%s.%d.%s", r.app, r.series, r.at.UnixNano(), r.id)
}

// refs returns an app's snapshots of one series, or with "" of all, oldest first.
func (r *Repository) refs(ctx context.Context, app, series string) (refs []ref, err error) {
	if err := machine.CheckName("the app's name", app); err != nil {
		return nil, err
	}
	names, err := r.store.list(ctx, path.Join(app, "snapshots"))
	for _, name := range names {
		parts := strings.Split(name, ".")
		if len(parts) != 3 || !strings.HasPrefix(parts[0], machine.VolumePrefix) || series != "" && parts[0] != series {
			continue
		}
		if nanoseconds, err := strconv.ParseInt(parts[1], 10, 64); err == nil {
			refs = append(refs, ref{app, parts[0], parts[2], time.Unix(0, nanoseconds).UTC()})
		}
	}
	slices.SortFunc(refs, func(a, b ref) int { return a.at.Compare(b.at) })
	return refs, r.explain(err)
}

func (r *Repository) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the snapshots %s: %w", machine.DescribePlace(r.place), err)
}

func (r *Repository) loadManifest(ctx context.Context, of ref) (m manifest, err error) {
	data, err := r.get(ctx, of.name())
	if err != nil {
		return m, err
	}
	if json.Unmarshal(data, &m) != nil || m.VolumeBytes <= 0 || len(m.Pages) != pagesFor(m.VolumeBytes) {
		return manifest{}, errDamaged
	}
	m.Place = r.place
	return m, nil
}

func (r *Repository) get(ctx context.Context, name string) ([]byte, error) {
	stored, err := r.store.get(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errMissing
	}
	if err != nil {
		return nil, err
	}
	return r.codec.decode(name, stored)
}

// List returns an app's snapshots of one series, or with "" of all, oldest first. It includes those that cannot be read.
func (r *Repository) List(ctx context.Context, app, series string) ([]machine.Snapshot, error) {
	refs, err := r.refs(ctx, app, series)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	var found []machine.Snapshot
	errs := tasks.Each(refs, func(of ref) error {
		m, err := r.loadManifest(ctx, of)
		switch {
		case errors.Is(err, errMissing): // it has just been deleted
			return nil
		case errors.Is(err, errUnreadable):
			m.Snapshot = machine.Snapshot{ID: of.id, App: app, Series: of.series, CreatedAt: of.at, Place: r.place, Status: "failed", Error: "it " + err.Error()}
		case err != nil:
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		found = append(found, m.Snapshot)
		return nil
	})
	slices.SortFunc(found, func(a, b machine.Snapshot) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return found, r.explain(cmp.Or(errs...))
}

// Read writes a snapshot as a whole delta. It checks every chunk against its hash.
func (r *Repository) Read(ctx context.Context, app, id string, w io.Writer) error {
	refs, err := r.refs(ctx, app, "")
	if err != nil {
		return err
	}
	i := slices.IndexFunc(refs, func(of ref) bool { return of.id == id })
	if i < 0 {
		return machine.Errorf(machine.ErrNotFound, "snapshot not found: %q", id)
	}
	m, err := r.loadManifest(ctx, refs[i])
	if err != nil {
		return fmt.Errorf("snapshot %s %s: it %w", id, machine.DescribePlace(r.place), err)
	}
	chunks := r.chunksOf(app, refs[i].series)
	header := delta.Header{Bytes: m.VolumeBytes, Whole: true, TakenAt: m.CreatedAt}
	return delta.Write(w, header, func(add func(int, []byte) error) error {
		for number, sum := range m.Pages {
			if err := chunks.readPage(ctx, number*chunksPerPage, sum, add); err != nil {
				return fmt.Errorf("snapshot %s %s cannot be read: %w", id, machine.DescribePlace(r.place), err)
			}
		}
		return nil
	})
}

// lock refuses a second change to a series.
func (r *Repository) lock(series string) (unlock func(), err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !strings.HasPrefix(series, machine.VolumePrefix) || strings.ContainsAny(series, "./") {
		return nil, machine.Errorf(machine.ErrInvalid, "%q is not a volume's id", series)
	}
	if r.changing[series] {
		return nil, machine.Errorf(machine.ErrPrecondition, "the snapshots of volume %s are being changed: try again", series)
	}
	r.changing[series] = true
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.changing, series)
	}, nil
}
