//go:build linux

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"rouse/internal/lab/netns"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

var firecrackerPrograms = []string{"firecracker", "jailer"}

// findFirecracker skips the test even under ROUSE_TEST_STRICT, since no package has it.
func findFirecracker(t *testing.T) {
	t.Helper()
	for _, name := range firecrackerPrograms {
		if _, err := exec.LookPath(name); err != nil {
			t.Skip(name, "is not in PATH")
		}
	}
}

// withEachVMM runs a test of VMs once for each VMM, as a subtest that is named after it.
func withEachVMM(t *testing.T, test func(t *testing.T, driver machine.Driver, flags []string)) {
	t.Parallel()
	t.Run(string(machine.QEMU), func(t *testing.T) {
		withDriver(t, machine.QEMU, func(flags []string) { test(t, machine.QEMU, flags) })
	})
	t.Run(string(machine.Firecracker), func(t *testing.T) {
		withFirecracker(t, func(flags []string) { test(t, machine.Firecracker, flags) })
	})
}

// withFirecracker runs a test here if KVM works, and otherwise in an emulated server.
func withFirecracker(t *testing.T, test func(flags []string)) {
	findFirecracker(t)
	flags := nodeFlags(t, machine.Firecracker)
	if os.Getenv(EmulatedVariable) != "" || netns.Confined() || kvmWorks(t) {
		inNamespace(t, func() { test(flags) })
	} else {
		inEmulatedServer(t, t.Name())
	}
}

var kvmTrial struct {
	sync.Once
	passed bool
}

// kvmWorks asks `rouse doctor`, only once, since a boot that hangs takes it seconds.
func kvmWorks(t *testing.T) bool {
	flags := driverFlags(t, machine.Firecracker)
	kvmTrial.Do(func() {
		kvmTrial.passed = exec.Command(binary(t), append([]string{"doctor"}, flags...)...).Run() == nil
	})
	return kvmTrial.passed
}

// The emulated server also has cgroup v2 and swap, which this one may lack.
func TestContainerConformsOnCgroupV2WithSwap(t *testing.T) {
	t.Parallel()
	driverFlags(t, machine.Container)
	inEmulatedServer(t, "TestContainerConforms")
}

// A mirror depends on the kernel's FUSE and loop devices, and the emulated server's kernel may be older than this server's.
func TestAContainersMirrorOnTheEmulatedServersKernel(t *testing.T) {
	t.Parallel()
	driverFlags(t, machine.Container)
	inEmulatedServer(t, "TestAContainersDataOutlivesItsHost")
}

// The emulated server's kernel has WireGuard, which this server's may lack.
func TestTheMeshOnTheKernelsWireGuard(t *testing.T) {
	t.Parallel()
	Root(t)
	Contains(t, inEmulatedServer(t, "TestTheClusterKeyIsRotatedUnderTrafficThroughTheMesh"), "WireGuard is in use: true")
}

// serverInit is the emulated server's first process, once it has a disk for a root.
const serverInit = `#!/bin/busybox sh
export PATH=/tools:/bin HOME=/root
busybox mount -t proc proc /proc; busybox --install -s /bin
mount -t sysfs sys /sys; mount -t devtmpfs dev /dev; mount -t cgroup2 cgroup /sys/fs/cgroup
mkdir /dev/pts; mount -t devpts pts /dev/pts
modprobe -a kvm_amd tun loop overlay fuse
mkswap /dev/vdb >/dev/null; swapon /dev/vdb
echo +memory +cpu +pids >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/service; echo 1 >/sys/fs/cgroup/service/cgroup.procs
%s
reboot -f
`

const initramfsInit = `#!/bin/busybox sh
busybox mount -t proc proc /proc; busybox --install -s /bin; mount -t devtmpfs dev /dev
modprobe -a virtio_pci virtio_blk
mount -t ext4 /dev/vda /mnt && exec switch_root /mnt /init
`

// emulating is held while an emulated server runs, since each takes a whole CPU.
var emulating sync.Mutex

// inEmulatedServer runs one of these tests, or a subtest, under QEMU, whose emulated AMD CPU has KVM.
func inEmulatedServer(t *testing.T, test string) string {
	LongOnly(t)
	emulating.Lock()
	defer emulating.Unlock()
	pattern := "^" + strings.ReplaceAll(test, "/", "$/^") + "$"
	output := emulate(t, fmt.Sprintf("%s=1 %s=1 %s=/tools ROUSE_TEST_KERNEL=/boot/%s ROUSE_TEST_DISTRO=/distro e2e -test.run '%s' -test.v -test.timeout 0",
		EmulatedVariable, LongVariable, programsVariable, filepath.Base(GuestKernel(t)), pattern))
	if !strings.Contains(output, "--- PASS: "+test+" ") || !strings.Contains(output, "\nPASS") {
		t.Error("it did not pass in the emulated server")
	}
	return output
}

func emulate(t *testing.T, command string) string {
	qemu := FindProgram(t, "qemu-system-x86_64")
	kernel := GuestKernel(t)
	dir := t.TempDir()
	_, release, _ := strings.Cut(filepath.Base(kernel), "-")
	modules := filepath.Join(filepath.Dir(kernel), "..", "lib", "modules", release)
	root := filepath.Join(dir, "root")
	early := filepath.Join(dir, "early")
	self, err := os.Executable()
	Check(t, err)
	for _, tree := range []string{root, early} {
		for _, name := range []string{"proc", "sys", "dev", "mnt", "tmp", "var/tmp", "var/lib", "var/run", "run", "root", "sbin", "boot", "lib/modules/" + release} {
			Check(t, os.MkdirAll(filepath.Join(tree, name), 0o755))
		}
		install(t, tree, "bin/busybox", FindProgram(t, "busybox"))
		Check(t, os.Symlink("/bin/busybox", filepath.Join(tree, "sbin/modprobe")))
	}
	for name, path := range map[string]string{"e2e": self, "rouse": plainRouse(), "raced/rouse": racedRouse(), "probe": probe(), "plain": plainApp()} {
		install(t, root, "tools/"+name, path)
	}
	for _, name := range []string{"runc", "mke2fs", "debugfs", "e2fsck", "resize2fs", "nft", "dpkg-deb", "tar"} {
		install(t, root, "tools/"+name, FindProgram(t, name))
	}
	for _, name := range firecrackerPrograms {
		if path, err := exec.LookPath(name); err == nil { // the tests that need it have looked for it
			install(t, root, "tools/"+name, path)
		}
	}
	if distro := os.Getenv("ROUSE_TEST_DISTRO"); distro != "" {
		// A layer is compressed in any registry, and here nodes hash and encrypt only some MB a second.
		shell(t, root, `gzip -1 <"$1" >distro`, distro)
	}
	WriteFiles(t, root, map[string]string{"init": fmt.Sprintf(serverInit, command)})
	WriteFiles(t, early, map[string]string{"init": initramfsInit})
	shell(t, dir, `cp "$1" root/boot; cp -r "$2"/. "root/lib/modules/$3"; cp -r "$2/kernel/drivers/virtio" "$2"/kernel/drivers/block/virtio_blk* "early/lib/modules/$3"
		for tree in root early; do busybox depmod -b $tree "$3"; done
		(cd early && find . | busybox cpio -o -H newc) >initrd; "$4" -q -t ext4 -d root disk 16G; truncate -s 1G swap`,
		kernel, modules, release, FindProgram(t, "mke2fs"))

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Hour)
	defer cancel()
	// With -icount the server's clock follows its instructions, so it sees itself as a machine of 1 GHz.
	// On the real clock, the timers of three idle nodes take most of its time, and all of it if this server is busy.
	// QEMU's AES and carry-less multiplication are slower than code that does without them.
	server := exec.CommandContext(ctx, qemu, "-M", "q35", "-accel", "tcg", "-icount", "shift=0", "-cpu", "EPYC,+svm,+npt,-aes,-pclmulqdq", "-smp", "1", "-m", "4G",
		"-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot", "-kernel", kernel, "-initrd", "initrd",
		// With one-shot timers the server hangs now and then as it runs a guest, as if QEMU had
		// lost an interrupt. A periodic tick brings another.
		"-append", "console=ttyS0 quiet panic=-1 mitigations=off tsc=reliable nohz=off highres=off",
		"-drive", "file=disk,format=raw,if=virtio,cache=unsafe", "-drive", "file=swap,format=raw,if=virtio,cache=unsafe")
	var output bytes.Buffer
	server.Dir = dir
	server.Stdout = io.MultiWriter(&output, t.Output())
	server.Stderr = server.Stdout
	server.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	Check(t, server.Run())
	return output.String()
}

func shell(t *testing.T, dir, script string, args ...string) {
	t.Helper()
	cmd := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
}

// install copies a program into a tree, with its libraries.
func install(t *testing.T, tree, name, program string) {
	t.Helper()
	linked, _ := exec.Command("ldd", program).Output() // it fails for a static one
	files := map[string]string{name: program}
	for _, library := range regexp.MustCompile(`/\S+`).FindAllString(string(linked), -1) {
		files[library] = library
	}
	for name, path := range files {
		content, err := os.ReadFile(path)
		Check(t, err)
		WriteFiles(t, tree, map[string]string{name: string(content)})
	}
}
