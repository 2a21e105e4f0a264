package volumes

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"rouse/hostd/internal/journal"
	"rouse/internal/base/tasks"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

var errClosing = errors.New("closing")

// fixture is a Manager with a real journal. A volume's file holds only its size, as text.
// Package hostd tests real ext4 files, and real crashes.
type fixture struct {
	*Manager
	t        *testing.T
	dir      string
	journal  *journal.Journal
	observed []string
	fault    func(point string) error
}

func newFixture(t *testing.T) *fixture {
	j, err := journal.Open(filepath.Join(t.TempDir(), "machines.db"))
	Check(t, err)
	t.Cleanup(func() { Check(t, j.Close()) })
	f := &fixture{t: t, dir: t.TempDir(), journal: j}
	f.restart()
	return f
}

// restart replaces the Manager with one that has loaded the journal, and has no fault.
func (f *fixture) restart() {
	group, _ := tasks.NewGroup()
	f.t.Cleanup(group.Close)
	f.fault = func(string) error { return nil }
	f.Manager = NewManager(Options{
		Dir:        f.dir,
		Tasks:      group,
		ErrClosing: errClosing,
		Commit:     f.journal.Commit,
		MakeRoom:   func(string, int64) error { return nil },
		Observe:    func(v machine.Volume) { f.observed = append(f.observed, string(v.State)) },
		Fault:      func(point string) error { return f.fault(point) },
		Mirrors:    noMirrors{},
		Logger:     slog.New(slog.DiscardHandler),
	})
	f.formatFile = writeSize
	f.growFile = writeSize
	ids, err := f.journal.IDs()
	Check(f.t, err)
	for _, id := range ids {
		_, err := f.Load(f.journal, id)
		Check(f.t, err)
	}
}

func writeSize(_ context.Context, path string, bytes int64) error {
	return os.WriteFile(path, fmt.Appendf(nil, "%d GB", bytes>>30), 0o600)
}

func (f *fixture) create() string {
	f.t.Helper()
	v, err := f.Create("app", "data", 2)
	Check(f.t, err)
	return v.ID
}

// files returns the contents of every file in the volumes' directory.
func (f *fixture) files() string {
	paths, _ := filepath.Glob(filepath.Join(f.dir, "*"))
	var contents []string
	for _, path := range paths {
		data, err := os.ReadFile(path)
		Check(f.t, err)
		contents = append(contents, string(data))
	}
	return strings.Join(contents, ", ")
}

// closeAt makes the host close at a fault point, which cuts the operation short.
func (f *fixture) closeAt(point string) {
	f.fault = func(reached string) error {
		if reached != point {
			return nil
		}
		f.opts.Tasks.Cancel()
		return context.Canceled
	}
}

func (f *fixture) recover() {
	f.Recover()
	Eventually(f.t, "no volume is busy", func() bool {
		entries := f.List()
		return len(entries) == 0 || !entries[0].Busy
	})
}

func TestAVolumesLife(t *testing.T) {
	f := newFixture(t)
	id := f.create()
	Equal(t, "files", f.files(), "2 GB")
	_, err := f.Extend("app", id, 1, nil)
	ErrorContains(t, err, "cannot shrink")
	_, err = f.Extend("app", id, 3, nil)
	Check(t, err)

	f.restart()
	entry, _ := f.Get(id)
	Equal(t, "size after a restart", entry.SizeGB, 3)
	Equal(t, "files after the extension", f.files(), "3 GB")

	_, err = f.Destroy("app", id)
	Check(t, err)
	Equal(t, "files at the end", f.files(), "")
	Equal(t, "observed", strings.Join(f.observed, " "), "creating created created destroying destroyed")
	f.restart()
	Equal(t, "volumes at the end", len(f.List()), 0)
}

func TestAVolumeHasOneMachineOfItsOwnApp(t *testing.T) {
	f := newFixture(t)
	id := f.create()
	ErrorContains(t, f.Attach("other", id, "m1"), "has no volume")
	Check(t, f.Attach("app", id, "m1"))
	ErrorContains(t, f.Attach("app", id, "m2"), "in use by machine m1")
	_, err := f.Destroy("app", id)
	ErrorContains(t, err, "destroy machine m1 first")
	f.Detach(id)
	Check(t, f.Attach("app", id, "m2"))
}

func TestAnAttachedVolumeGrowsThroughItsMachine(t *testing.T) {
	f := newFixture(t)
	id := f.create()
	Check(t, f.Attach("app", id, "m1"))
	_, err := f.Extend("app", id, 5, func(string) error { return nil })
	ErrorContains(t, err, "was not extended")

	_, err = f.Extend("app", id, 5, func(machineID string) error {
		Equal(t, "machine", machineID, "m1")
		_, err := f.Destroy("app", id)
		ErrorContains(t, err, "busy with another operation")
		return f.Grow(id, 5)
	})
	Check(t, err)
	Equal(t, "files", f.files(), "5 GB")
}

func TestRecoveryFinishesAnInterruptedOperation(t *testing.T) {
	f := newFixture(t)
	f.closeAt("before volume/format")
	v, err := f.Create("app", "data", 2)
	Equal(t, "error", err, errClosing)
	f.restart()
	ErrorContains(t, f.Attach("app", v.ID, "m1"), "has no volume")
	f.recover()
	Equal(t, "files after the create", f.files(), "2 GB")

	f.closeAt("before volume/erase")
	_, err = f.Destroy("app", v.ID)
	ErrorContains(t, err, "erase volume")
	f.restart()
	f.recover()
	Equal(t, "files after the destroy", f.files(), "")
}

func TestACancelledIntentLeavesTheFileAlone(t *testing.T) {
	f := newFixture(t)
	id := f.create()
	f.closeAt("before volume/erase")
	_, err := f.Destroy("app", id)
	ErrorContains(t, err, "erase volume")
	change, err := CancelIntent(f.journal, id)
	Check(t, err)
	Check(t, f.journal.Commit(change))
	f.restart()
	f.recover()
	Equal(t, "files", f.files(), "2 GB")
}

func TestAFailedFormatLeavesNothing(t *testing.T) {
	f := newFixture(t)
	f.formatFile = func(ctx context.Context, path string, bytes int64) error {
		Check(t, writeSize(ctx, path+".new", bytes))
		return errors.New("disk full")
	}
	_, err := f.Create("app", "data", 2)
	ErrorContains(t, err, "format volume", "disk full")
	Equal(t, "files", f.files(), "")
	Equal(t, "volumes", len(f.List()), 0)
}

type noMirrors struct{}

func (noMirrors) Has(string) bool { return false }

func (noMirrors) Offline(_ string, change func() error) error { return change() }
