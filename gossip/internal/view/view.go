// Package view copies the directory into SQLite, for people to query. Nothing depends on the
// file: it is built afresh at each start, and whenever it is found missing or damaged.
package view

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"sync"

	"github.com/mattn/go-sqlite3"

	"rouse/gossip/internal/directory"
	"rouse/internal/model/cluster"
)

// View is safe for concurrent use.
type View struct {
	path      string
	directory *directory.Directory
	peers     func() []cluster.Member

	writeMu sync.Mutex // guards db and file
	db      *sql.DB    // nil until the file has been built
	file    fs.FileInfo

	mu    sync.Mutex // guards the rest
	stale directory.Changes
	dirty bool
}

// New returns a View, whose file is written by the first Refresh.
func New(path string, d *directory.Directory, peers func() []cluster.Member) *View {
	return &View{path: path, directory: d, peers: peers, stale: directory.NoChanges()}
}

// MarkStale takes changes for the next Refresh.
func (v *View) MarkStale(changes directory.Changes) {
	v.mu.Lock()
	defer v.mu.Unlock()
	maps.Copy(v.stale.Machines, changes.Machines)
	maps.Copy(v.stale.Apps, changes.Apps)
	v.stale.Shared = v.stale.Shared || changes.Shared
	v.dirty = true
}

// Refresh brings the file up to date, if anything has changed.
func (v *View) Refresh(ctx context.Context) error {
	v.writeMu.Lock()
	defer v.writeMu.Unlock()
	v.mu.Lock()
	stale := v.stale
	dirty := v.dirty
	v.stale = directory.NoChanges()
	v.dirty = false
	v.mu.Unlock()

	if file, err := os.Stat(v.path); err == nil && v.db != nil && os.SameFile(file, v.file) {
		if !dirty || v.write(ctx, func(w *writer) { w.update(stale) }) == nil {
			return nil
		}
	}
	return v.rebuildLocked(ctx)
}

func (v *View) rebuildLocked(ctx context.Context) (err error) {
	v.closeLocked()
	for _, suffix := range []string{"", "-wal", "-shm"} {
		if err := os.Remove(v.path + suffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// The file holds apps' variables, so it is private. SQLite gives its other files the same mode.
	if err := os.WriteFile(v.path, nil, 0o600); err != nil {
		return err
	}
	v.db = open(v.path, "_journal_mode=WAL&_synchronous=OFF&_txlock=immediate", nil)
	if err = v.write(ctx, (*writer).build); err == nil {
		v.file, err = os.Stat(v.path)
	}
	if err != nil {
		v.closeLocked()
		return fmt.Errorf("build %s: %w", v.path, err)
	}
	return nil
}

// Close releases the file.
func (v *View) Close() {
	v.writeMu.Lock()
	defer v.writeMu.Unlock()
	v.closeLocked()
}

func (v *View) closeLocked() {
	if v.db != nil {
		_ = v.db.Close() // the file is never trusted again
		v.db = nil
	}
}

func open(path, settings string, prepare func(*sqlite3.SQLiteConn) error) *sql.DB {
	db := sql.OpenDB(connector{&sqlite3.SQLiteDriver{ConnectHook: prepare}, "file:" + (&url.URL{Path: path}).EscapedPath() + "?" + settings})
	db.SetMaxOpenConns(1)
	return db
}

type connector struct {
	driver *sqlite3.SQLiteDriver
	dsn    string
}

func (c connector) Connect(context.Context) (driver.Conn, error) { return c.driver.Open(c.dsn) }
func (c connector) Driver() driver.Driver                        { return c.driver }
