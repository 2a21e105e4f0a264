package snapshots

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"rouse/internal/base/durable"
	"rouse/internal/model/machine"
)

// Directory is the Repository on a host's own disk. Its objects are not encrypted, as volumes are not.
type Directory struct {
	*Repository
	root     string
	makeRoom func(app string, bytes int64) error

	mu sync.Mutex
	// bytes has the size of each app's objects, once that has been asked for.
	bytes map[string]int64
}

// OpenDirectory returns the snapshots that the named host keeps in root. makeRoom may refuse an object.
func OpenDirectory(root, host string, makeRoom func(app string, bytes int64) error) *Directory {
	d := &Directory{root: root, makeRoom: makeRoom, bytes: map[string]int64{}}
	d.Repository = newRepository(host, files{d}, codec{})
	return d
}

// Bytes returns the space that an app's snapshots take.
func (d *Directory) Bytes(app string) int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, known := d.bytes[app]; !known {
		_ = filepath.WalkDir(filepath.Join(d.root, app), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				d.bytes[app] += sizeOf(path)
			}
			return nil // what cannot be read counts as nothing
		})
	}
	return d.bytes[app]
}

// RemoveApp removes all of an app's snapshots.
func (d *Directory) RemoveApp(app string) error {
	if err := machine.CheckName("the app's name", app); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.bytes, app)
	return cmp.Or(os.RemoveAll(filepath.Join(d.root, app, "snapshots")), os.RemoveAll(filepath.Join(d.root, app)))
}

func (d *Directory) count(name string, change int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, known := d.bytes[appOf(name)]; known {
		d.bytes[appOf(name)] += change
	}
}

func appOf(name string) string {
	app, _, _ := strings.Cut(name, "/")
	return app
}

func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}

// files is a Directory's store.
type files struct{ dir *Directory }

func (f files) path(name string) string { return filepath.Join(f.dir.root, name) }

func (f files) put(_ context.Context, name string, data []byte) error {
	path := f.path(name)
	growth := int64(len(data)) - sizeOf(path)
	if err := f.dir.makeRoom(appOf(name), growth); err != nil {
		return err
	}
	if err := makeDirs(filepath.Dir(path)); err != nil {
		return err
	}
	if err := durable.WriteFile(path, data); err != nil {
		return err
	}
	f.dir.count(name, growth)
	return nil
}

// makeDirs puts every missing directory of a path on disk.
func makeDirs(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeDirs(filepath.Dir(dir)); err != nil {
		return err
	}
	return durable.Mkdir(dir)
}

func (f files) get(_ context.Context, name string) ([]byte, error) { return os.ReadFile(f.path(name)) }

// remove syncs a manifest's removal, since a power cut must not bring one back without its chunks.
func (f files) remove(_ context.Context, name string) error {
	path := f.path(name)
	size := sizeOf(path)
	if err := os.RemoveAll(path); err != nil {
		return err
	}
	f.dir.count(name, -size)
	if dir := filepath.Dir(path); filepath.Base(dir) == "snapshots" {
		return durable.SyncDir(dir)
	}
	return nil
}

func (f files) list(_ context.Context, dir string) (names []string, err error) {
	entries, err := os.ReadDir(f.path(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}
