//go:build linux

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

// copyKernel copies the guests' kernel and the modules that guests need into a tree like a package's, and returns the copy's path.
func copyKernel(t *testing.T) (tree, kernel string) {
	tree = t.TempDir()
	shell(t, tree, `mkdir boot; cp "$1" boot; tree=$PWD; cd "$(dirname "$1")/.."; [ -d lib/modules ] || cd usr
		find "lib/modules/${1##*/vmlinuz-}" -type f | grep -E 'modules.builtin$|/(virtio[^/]*|[^/]*failover|overlay|ext4|jbd2|mbcache|crc[^/]*)\.ko' | while read -r file; do cp --parents "$file" "$tree"; done`, GuestKernel(t))
	return tree, filepath.Join(tree, "boot", filepath.Base(GuestKernel(t)))
}

func withoutFlag(flags []string, name string) []string {
	if i := slices.Index(flags, name); i >= 0 {
		return slices.Concat(flags[:i], flags[i+2:])
	}
	return flags
}

func TestDoctorsGuestTriesItsDiskAndItsNetwork(t *testing.T) {
	LongOnly(t)
	withEachVMM(t, func(t *testing.T, driver machine.Driver, _ []string) {
		flags := driverFlags(t, driver)
		doctor := func(exitCode int, kernel string) string {
			return run(t, exitCode, exec.Command(binary(t), slices.Concat([]string{"doctor"}, withoutFlag(flags, "--accel"), []string{"--kernel", kernel})...))
		}
		_, kernel := copyKernel(t)
		report := doctor(0, kernel)
		t.Log(report)
		Contains(t, report, "ok       a guest with a disk and a network", "ok       snapshots of VMs")
		if driver == machine.Firecracker {
			Contains(t, report, "ok       Firecracker 1.16 or later: 1.", "ok       KVM")
		}
		for module, want := range map[string]string{"virtio_blk": "finds no disk", "overlay": "cannot use an overlay", "virtio_net": "finds no network"} {
			tree, kernel := copyKernel(t)
			shell(t, tree, `find . -name "$1.ko*" -exec rm {} +`, module)
			Contains(t, doctor(1, kernel), "missing  a guest with a disk and a network: the guest "+want, "rouse kernel install")
		}
	})
}

func TestAKernelIsUnpackedForNodesAndReplacedUnderASuspendedVM(t *testing.T) {
	LongOnly(t)
	dpkgDeb := FindProgram(t, "dpkg-deb")
	withEachVMM(t, func(t *testing.T, driver machine.Driver, flags []string) {
		// Each command has a mount namespace, in which /var/lib is the test's own.
		varLib := t.TempDir()
		rouse := []string{FindProgram(t, "unshare"), "-m", "sh", "-c", `mount --bind "$0" /var/lib && exec "$@"`, varLib, binary(t)}
		tree, kernel := copyKernel(t)
		WriteFiles(t, tree, map[string]string{"DEBIAN/control": "Package: kernel\nVersion: 1\nArchitecture: amd64\nMaintainer: none\nDescription: none\n"})
		install := func() {
			deb := filepath.Join(t.TempDir(), "kernel.deb")
			shell(t, tree, `"$1" -Znone --build . "$2"`, dpkgDeb, deb)
			Contains(t, run(t, 0, exec.Command(rouse[0], slices.Concat(rouse[1:], []string{"kernel", "install", deb})...)), "/var/lib/rouse/kernel/current/boot/vmlinuz-")
		}
		install()
		a := newNodeWith(t, rouse, withoutFlag(flags, "--kernel")...).newProbe("probe", driver, "")
		a.mustDeploy(nil)
		booted := func() uint64 {
			var file syscall.Stat_t
			Check(t, syscall.Stat(subject{a, driver, a.machine().ID}.snapshotFile("vmlinux"), &file))
			return file.Ino
		}
		first, err := os.Open(subject{a, driver, a.machine().ID}.snapshotFile("vmlinux")) // so that its inode is not used again
		Check(t, err)
		defer first.Close()
		old := booted()

		a.wantMemory(func() {
			a.act(client.Suspend)
			shell(t, tree, `echo newer >>"$1"`, kernel)
			install()
			Check(t, a.Upgrade())
		})
		Equal(t, "the resumed VM has the old kernel", booted() == old, true)
		a.wantBoot(func() { a.act(client.Restart) })
		Equal(t, "the restarted VM has the old kernel", booted() == old, false)
	})
}

func TestAVMThatStaysUpKeepsTheHostsTime(t *testing.T) {
	LongOnly(t)
	withEachVMM(t, func(t *testing.T, driver machine.Driver, flags []string) {
		a := newNode(t, flags...).newProbe("probe", driver, "auto_stop_machines = 'off'")
		a.mustDeploy(nil)
		born := a.ask("born")
		for _, milliseconds := range []string{"-3600500", "90500"} {
			Equal(t, "the skew", a.ask("skew", "", milliseconds), "skewed")
			Eventually(t, "the guest's clock is right", func() bool {
				time.Sleep(time.Second)
				asked := time.Now()
				told, err := strconv.ParseInt(strings.TrimSpace(a.ask("time")), 10, 64)
				Check(t, err)
				return told > asked.Add(-time.Second).UnixMilli() && told < time.Now().Add(time.Second).UnixMilli()
			})
		}
		Equal(t, "the run", a.ask("born"), born)
		Equal(t, "its suspends", len(a.events("suspend")), 0)
	})
}
