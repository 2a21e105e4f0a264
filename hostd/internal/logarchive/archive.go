// Package logarchive keeps the logs of a host's destroyed machines, within limits of age, size and count.
//
// A machine's log directory enters the archive by one rename, whose new name holds all that is
// known of it. So a crash leaves the logs in one place or the other, and a full disk is not asked
// for a new file.
package logarchive

import (
	"cmp"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

// Options configures an Archive. Its functions must not call the archive, but for OpenDir.
type Options struct {
	Dir    string
	Limits Limits
	// AppID returns the id of the app that now has a name, and false if there is no such app.
	AppID func(app string) (id string, exists bool)
	// OnChange is told when the archive gains its first logs of an app, and with kept false when it
	// loses its last. It must not call the archive.
	OnChange func(app, appID string, kept bool)
	// Unshipped reports whether a machine may have lines that have yet to be shipped.
	Unshipped func(machine string) bool
	// BeforeRemove is called while logs that are about to be removed can still be opened.
	BeforeRemove func(machine string)
	Logger       *slog.Logger
}

// Archive is safe for concurrent use.
type Archive struct {
	opts Options
	// pruning lets one Prune run at a time, and is taken before mu.
	pruning sync.Mutex

	mu      sync.Mutex       // guards the rest, and is held across each rename
	entries map[string]Entry // by machine id
	apps    map[appKey]map[string]Entry
}

// appKey tells an app from earlier and later apps of the same name.
type appKey struct{ name, id string }

// Open reads what the archive's directory has. It leaves alone any name that it cannot read.
func Open(opts Options) *Archive {
	a := &Archive{opts: opts, entries: map[string]Entry{}, apps: map[appKey]map[string]Entry{}}
	_ = os.MkdirAll(opts.Dir, 0o700) // now, in case the disk fills up; Add tries again and reports it
	files, err := os.ReadDir(opts.Dir)
	if err != nil {
		opts.Logger.Warn("the logs of destroyed machines cannot be read", "error", err)
	}
	for _, file := range files {
		if entry, ok := parseName(file.Name()); ok {
			entry.bytes = diskUsage(a.pathOf(entry))
			a.indexLocked(entry)
		}
	}
	return a
}

// Add moves a machine's log directory into the archive. It does nothing if there is no such
// directory, or the archive has the machine's logs already. The caller then calls Prune.
func (a *Archive) Add(app, machine, dir string) error {
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := os.MkdirAll(a.opts.Dir, 0o700); err != nil {
		return err
	}
	appID, _ := a.opts.AppID(app) // without an app, the logs stay only to be shipped
	entry := Entry{App: app, Machine: machine, appID: appID, destroyedAt: time.Now(), bytes: diskUsage(dir)}
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, has := a.entries[machine]; has {
		return nil
	}
	if err := os.Rename(dir, a.pathOf(entry)); err != nil {
		return err
	}
	a.indexLocked(entry)
	return nil
}

// OpenDir opens a machine's logs at liveDir, or else in the archive. It finds them even while Add moves them.
func (a *Archive) OpenDir(machine, liveDir string) (*os.Root, error) {
	dir, err := os.OpenRoot(liveDir)
	if !errors.Is(err, fs.ErrNotExist) {
		return dir, err
	}
	a.mu.Lock()
	entry, has := a.entries[machine]
	a.mu.Unlock()
	if !has {
		return nil, err
	}
	return os.OpenRoot(a.pathOf(entry))
}

// Machines returns the ids of an app's machines whose logs are here, the last to be destroyed
// first. It leaves out those of other apps that have had the name. If appID is empty, the app is
// the one that has the name now.
func (a *Archive) Machines(app, appID string) (ids []string) {
	current, exists := a.opts.AppID(app)
	if !exists || appID != "" && appID != current {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, entry := range slices.Backward(oldestFirst(a.apps[appKey{app, current}])) {
		ids = append(ids, entry.Machine)
	}
	return ids
}

// All returns every entry, in no particular order.
func (a *Archive) All() []Entry {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Collect(maps.Values(a.entries))
}

// Bytes returns how much of the disk the archive takes.
func (a *Archive) Bytes() int64 { return totalBytes(a.All()) }

func (a *Archive) pathOf(entry Entry) string { return filepath.Join(a.opts.Dir, entry.name()) }

func (a *Archive) indexLocked(entry Entry) {
	key := entry.appKey()
	if a.apps[key] == nil {
		a.apps[key] = map[string]Entry{}
		a.announceLocked(key, true)
	}
	a.apps[key][entry.Machine] = entry
	a.entries[entry.Machine] = entry
}

func (a *Archive) unindex(entry Entry) {
	a.mu.Lock()
	defer a.mu.Unlock()
	key := entry.appKey()
	delete(a.entries, entry.Machine)
	delete(a.apps[key], entry.Machine)
	if len(a.apps[key]) == 0 {
		delete(a.apps, key)
		a.announceLocked(key, false)
	}
}

func (a *Archive) announceLocked(key appKey, kept bool) {
	if key.id != "" {
		a.opts.OnChange(key.name, key.id, kept)
	}
}

func oldestFirst(entries map[string]Entry) []Entry {
	return slices.SortedFunc(maps.Values(entries), func(a, b Entry) int {
		return cmp.Or(a.destroyedAt.Compare(b.destroyedAt), cmp.Compare(a.Machine, b.Machine))
	})
}
