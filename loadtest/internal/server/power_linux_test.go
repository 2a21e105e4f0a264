package server

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"rouse/internal/base/durable"
	"rouse/internal/lab/netns"
	. "rouse/internal/lab/testenv"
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

		stray := exec.CommandContext(t.Context(), FindProgram(t, "sleep"), "600")
		file, err := os.Open(filepath.Join(s.Dir, "synced"))
		Check(t, err)
		stray.Stdin = file
		Check(t, errors.Join(stray.Start(), file.Close()))

		Check(t, s.CutPower(func() {}))
		ErrorContains(t, stray.Wait(), "killed")
		Check(t, s.RestorePower())
		Equal(t, "the synced file", read("synced"), "kept")
		Equal(t, "the unsynced file", read("unsynced"), "")

		Check(t, s.Unmount())
		Eventually(t, "no loop device is left", func() bool { return loopDevicesOf(s.imagePath()) == 0 })
	})
}

func TestOnlyADiskOfItsOwnIsTouched(t *testing.T) {
	err := Server{Dir: t.TempDir()}.onDisk(func(int) error { return nil })
	ErrorContains(t, err, "has no disk of its own")
}
