package logarchive

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	. "rouse/internal/lab/testenv"
)

const kib = 1024

type fixture struct {
	*Archive
	t         *testing.T
	appIDs    map[string]string
	announced map[string]bool
	unshipped bool
}

func newFixture(t *testing.T, limits Limits) *fixture {
	f := &fixture{t: t, appIDs: map[string]string{"big": "1", "small": "2"}, announced: map[string]bool{}}
	f.Archive = Open(Options{
		Dir:    t.TempDir(),
		Limits: limits,
		AppID: func(app string) (string, bool) {
			return f.appIDs[app], f.appIDs[app] != ""
		},
		OnChange:     func(_, id string, kept bool) { f.announced[id] = kept },
		Unshipped:    func(string) bool { return f.unshipped },
		BeforeRemove: func(string) {},
		Logger:       slog.New(slog.DiscardHandler),
	})
	return f
}

// add archives a log that takes size bytes with its directory, and lets a second pass.
func (f *fixture) add(app, machine string, size int) {
	dir := filepath.Join(f.t.TempDir(), "logs")
	WriteFiles(f.t, dir, map[string]string{"1.log": strings.Repeat("x", size-4*kib)})
	Check(f.t, f.Add(app, machine, dir))
	Check(f.t, f.Add(app, machine, dir)) // as after a crash
	time.Sleep(time.Second)
}

// kept prunes the archive, and lists what it has after a restart.
func (f *fixture) kept() string {
	f.Prune()
	f.Archive = Open(f.opts)
	return fmt.Sprint(f.Machines("big", ""), f.Machines("small", ""))
}

func TestEachLimitRemovesTheOldestOfTheHeaviestApp(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Limits)
		want   string
	}{
		"none":           {func(*Limits) {}, "[b3 b2 b1] [s1]"},
		"age":            {func(l *Limits) { l.Age = 2500 * time.Millisecond }, "[b3 b2] []"},
		"app's bytes":    {func(l *Limits) { l.AppBytes = 80 * kib }, "[b3 b2] [s1]"},
		"app's machines": {func(l *Limits) { l.AppMachines = 1 }, "[b3] [s1]"},
		"bytes":          {func(l *Limits) { l.Bytes = 60 * kib }, "[b3] [s1]"},
		"machines":       {func(l *Limits) { l.Machines = 3 }, "[b3 b2] [s1]"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				limits := HostLimits
				c.change(&limits)
				f := newFixture(t, limits)
				f.add("small", "s1", 8*kib)
				for _, machine := range []string{"b1", "b2", "b3"} {
					f.add("big", machine, 40*kib)
				}
				Equal(t, "what is kept", f.kept(), c.want)
				Same(t, "what is announced", f.announced, map[string]bool{"1": true, "2": name != "age"})
			})
		})
	}
}

func TestADeletedAppsLogsAreHiddenAtOnceAndWaitOnlyBrieflyToBeShipped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, HostLimits)
		f.add("big", "b1", 8*kib)
		Same(t, "for a caller that knows of a later app", f.Machines("big", "later"), nil)
		f.appIDs["big"] = "later"
		f.unshipped = true
		Equal(t, "for the later app", f.kept(), "[] []")
		Equal(t, "logs that wait to be shipped", len(f.All()), 1)

		time.Sleep(shippingGrace)
		WriteFiles(t, f.opts.Dir, map[string]string{"2.of.a.later.release/file": ""})
		f.kept()
		files, err := os.ReadDir(f.opts.Dir)
		Check(t, err)
		Equal(t, "what is left", fmt.Sprint(files), "[d 2.of.a.later.release/]")
	})
}
