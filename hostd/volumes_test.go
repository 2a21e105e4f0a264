//go:build linux

package hostd

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

func (f *fixture) volumeStates() (states []string) {
	for _, v := range f.volumes.List() {
		state := string(v.State)
		if v.Busy {
			state = "busy"
		}
		states = append(states, state)
	}
	return states
}

func (f *fixture) volumeFiles() []string {
	files, _ := filepath.Glob(filepath.Join(volumesDir(f.dir), "*"))
	return files
}

func TestCrashOnBothSidesOfAVolumesSteps(t *testing.T) {
	for _, point := range []string{"before volume/format", "after volume/format", "before volume/erase", "after volume/erase"} {
		t.Run(point, func(t *testing.T) {
			FindProgram(t, "mke2fs")
			f := newFixture(t)
			plan := crashPlan{Dir: f.dir, Point: point}
			want := []string{"created"}
			if strings.HasSuffix(point, "erase") {
				v, err := f.CreateVolume("app", "data", 1)
				Check(t, err)
				plan.ID = v.ID
				want = nil
			}
			f.close()
			runCrashingDaemon(t, plan)
			f.open()
			Eventually(t, "recovery has finished the operation", func() bool { return slices.Equal(f.volumeStates(), want) })
			Equal(t, "files", len(f.volumeFiles()), len(want))
			for _, file := range f.volumeFiles() {
				if output, err := exec.Command(FindProgram(t, "e2fsck"), "-fn", file).CombinedOutput(); err != nil {
					t.Errorf("the volume is not sound: %v: %s", err, output)
				}
			}
		})
	}
}

func TestARestoredIntentLeavesAVolumesCopyAlone(t *testing.T) {
	FindProgram(t, "mke2fs")
	f := newFixture(t)
	f.close()
	runCrashingDaemon(t, crashPlan{Dir: f.dir, Point: "before volume/format"})
	notes, err := AdaptLog(t.Context(), filepath.Join(f.dir, "machines.db"), f.dir)
	Check(t, err)
	file := filepath.Join(f.dir, "volumes", strings.Fields(notes[0])[1]+".ext4")
	Contains(t, notes[0], "put its copy at "+file)
	WriteFiles(t, filepath.Dir(file), map[string]string{filepath.Base(file): "the copy"})
	f.open()
	Eventually(t, "the volume is there", func() bool { return slices.Equal(f.volumeStates(), []string{"created"}) })
	info, err := os.Stat(file)
	Check(t, err)
	Equal(t, "the file's size", info.Size(), int64(len("the copy")))
}

func TestAVolumeThatFailsLeavesNothing(t *testing.T) {
	FindProgram(t, "mke2fs")
	f := newFixture(t)
	for _, failing := range []string{"commit", "after volume/format"} {
		f.fault.Store(new(func(point string) error {
			if point == failing {
				return syscall.EIO
			}
			return nil
		}))
		_, err := f.CreateVolume("app", "data", 1)
		Equal(t, failing+" fails the operation", errors.Is(err, syscall.EIO), true)
		Equal(t, "volumes and files", len(f.volumeStates())+len(f.volumeFiles()), 0)
	}
	_, err := f.CreateVolume("app", "data", machine.MaxVolumeGB)
	Equal(t, "one larger than the disk is refused", errors.Is(err, machine.ErrNoRoom), true)
	_, err = f.CreateVolume("app", "../data", 1)
	ErrorContains(t, err, "is not valid")
}

func TestALostJournalDoesNotOrphanVolumes(t *testing.T) {
	FindProgram(t, "mke2fs")
	f := newFixture(t)
	v, err := f.CreateVolume("app", "data", 1)
	Check(t, err)
	_, err = f.DestroyVolume("another", v.ID)
	Equal(t, "another app cannot destroy it", errors.Is(err, machine.ErrNotFound), true)
	f.close()
	journalPath := filepath.Join(f.dir, "machines.db")
	Check(t, os.Rename(journalPath, journalPath+".away"))
	_, err = openHost(f.dir, nil)
	ErrorContains(t, err, "holds volumes")
	Check(t, os.Rename(journalPath+".away", journalPath))
}

func TestWhatNeedsIsolationIsNeverAProcess(t *testing.T) {
	f := newFixture(t)
	for name, change := range map[string]func(*machine.Config){
		"container":      func(c *machine.Config) { c.Wake.Isolation = machine.IsolateContainer },
		"vm":             func(c *machine.Config) { c.Wake.Isolation = machine.IsolateVM },
		"an image":       func(c *machine.Config) { c.Image = "app@" + strings.TrimPrefix(f.image, machine.BundlePrefix) },
		"with its mount": func(c *machine.Config) { c.Mounts = []machine.Mount{{Volume: "vol_1", Path: "/data"}} },
	} {
		order := f.order(1)
		change(&order.Config)
		Contains(t, f.Offer(order).Rejection, "has the driver process, and the machine needs")
		_, err := f.Create(order)
		Equal(t, name+" is refused", errors.Is(err, machine.ErrNoRoom), true)
	}
}
