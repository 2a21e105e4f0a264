package server

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"rouse/internal/base/durable"
	"rouse/internal/lab/netns"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

// withOwnMounts runs the test again in a mount namespace, which takes the test's mounts with it.
func withOwnMounts(t *testing.T, test func()) {
	if err := CanCutPower(); err != nil {
		Skip(t, err.Error())
	}
	if netns.Confined() {
		test()
		return
	}
	cmd := exec.CommandContext(t.Context(), Self(t), "-test.run", "^"+t.Name()+"$", "-test.timeout", (4 * Patience).String())
	netns.Confine(cmd)
	netns.ConfineMounts(cmd)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
}

func loopDevicesOf(image string) (count int) {
	paths, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, path := range paths {
		if backing, _ := os.ReadFile(path); strings.HasPrefix(string(backing), image) {
			count++
		}
	}
	return count
}

func TestAPowerCutDropsOnlyWhatWasNotSynced(t *testing.T) {
	withOwnMounts(t, func() {
		s := Server{Dir: filepath.Join(t.TempDir(), "state")}
		read := func(name string) string {
			data, _ := os.ReadFile(filepath.Join(s.Dir, name)) // a lost file is empty or missing
			return string(data)
		}
		Check(t, s.MountExt4(t.Context()))
		Equal(t, "the loop devices", loopDevicesOf(s.imagePath()), 1)
		Check(t, durable.WriteFile(filepath.Join(s.Dir, "synced"), []byte("kept")))
		WriteFiles(t, s.Dir, map[string]string{"unsynced": "lost"})
		Equal(t, "the unsynced file before the cut", read("unsynced"), "lost")

		Check(t, s.CutPower(func() {}))
		Check(t, s.RestorePower())
		Equal(t, "the synced file", read("synced"), "kept")
		Equal(t, "the unsynced file", read("unsynced"), "")

		Check(t, s.Unmount())
		Eventually(t, "no loop device is left", func() bool { return loopDevicesOf(s.imagePath()) == 0 })
	})
}

func TestAPowerCutEndsWhatIsInAMachinesCgroup(t *testing.T) {
	withOwnMounts(t, func() {
		s := Server{Dir: filepath.Join(t.TempDir(), "state")}
		Check(t, s.MountExt4(t.Context()))
		id := machine.NewID()
		Check(t, os.MkdirAll(filepath.Join(s.machinesDir(), id), 0o700))
		hierarchy := cgroupRoot
		if _, err := os.Stat(cgroupRoot + "/pids/cgroup.procs"); err == nil { // cgroup v1
			hierarchy += "/pids"
		}
		group := filepath.Join(hierarchy, cgroupPrefix+id)
		Check(t, os.Mkdir(group, 0o755))
		defer func() { _ = removeCgroup(group) }() // for a test that fails

		stray := exec.CommandContext(t.Context(), FindProgram(t, "sleep"), "600")
		stray.Dir = s.Dir
		Check(t, stray.Start())
		Check(t, os.WriteFile(filepath.Join(group, "cgroup.procs"), []byte(strconv.Itoa(stray.Process.Pid)), 0))

		Check(t, s.CutPower(func() {}))
		ErrorContains(t, stray.Wait(), "killed")
		_, err := os.Stat(group)
		Equal(t, "the cgroup is gone", errors.Is(err, os.ErrNotExist), true)
	})
}

func TestOnlyADiskOfItsOwnIsTouched(t *testing.T) {
	err := Server{Dir: t.TempDir()}.onDisk(func(int) error { return nil })
	ErrorContains(t, err, "has no disk of its own")
}
