package main

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"rouse/hostd/internal/drivers/guest"
	"rouse/hostd/internal/net/iface"
)

func loadModules() error {
	paths, _ := filepath.Glob("/" + guest.ModuleDir + "/*")
	for _, path := range paths {
		module, err := os.ReadFile(path)
		if err = cmp.Or(err, unix.InitModule(module, "")); err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("load %s: %w", filepath.Base(path), err)
		}
		os.Remove(path) // the initramfs takes the guest's memory
	}
	return nil
}

func joinNetwork() error {
	ip, gateway, err := parseAddresses(os.Getenv(guest.IPVariable), os.Getenv(guest.GatewayVariable))
	if err != nil {
		return err
	}
	return iface.ConfigureMachine(&netlink.Handle{}, ip, gateway)
}

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		if err := cmp.Or(os.MkdirAll(m.target, 0o755), unix.Mount(m.source, m.target, m.kind, m.flags, m.options)); err != nil {
			return fmt.Errorf("mount %s on %s: %w", m.source, m.target, err)
		}
	}
	return nil
}

// enterRoot makes the image, under the machine's writable layer, the root.
func enterRoot(app *guest.App) error {
	const restricted = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

	disks := disksByLabel()
	if err := mountAll(
		mount{disks[guest.ImageLabel], "/image", "ext4", unix.MS_RDONLY, ""},
		mount{disks[guest.ScratchLabel], "/scratch", "ext4", unix.MS_NOATIME, "noinit_itable"},
		mount{"overlay", "/root", "overlay", 0, "lowerdir=/image,upperdir=/scratch/upper,workdir=/scratch/work"},
	); err != nil {
		return err
	}
	if app.VolumePath != "" { // mounted under /dev first, so that links in VolumePath later resolve inside the image
		if err := mountAll(mount{disks[guest.VolumeLabel], "/dev/volume", "ext4", unix.MS_NOATIME, "noinit_itable"}); err != nil {
			return err
		}
	}
	if err := mountAll(mount{"/dev", "/root/dev", "", unix.MS_MOVE, ""}); err != nil {
		return err
	}
	if err := cmp.Or(os.Chdir("/root"), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), os.Chdir("/")); err != nil {
		return fmt.Errorf("switch to the image: %w", err)
	}
	if app.VolumePath != "" {
		if err := mountAll(mount{"/dev/volume/" + guest.VolumeData, app.VolumePath, "", unix.MS_BIND, ""}); err != nil {
			return err
		}
		_ = errors.Join(unix.Unmount("/dev/volume", 0), os.Remove("/dev/volume")) // it only tidies
	}
	if err := mountAll(
		mount{"proc", "/proc", "proc", restricted, ""}, mount{"sys", "/sys", "sysfs", restricted, ""},
		mount{"devpts", "/dev/pts", "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
		mount{"shm", "/dev/shm", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, ""},
	); err != nil {
		return err
	}
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		_ = os.Symlink("/proc/self/fd"+target, "/dev/"+name) // /dev is new, and has none
	}
	return cmp.Or(
		unix.Sethostname([]byte(app.Hostname)), addEntropy(app.Seed),
		os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("2"), 0),
		syscall.Setrlimit(unix.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 1 << 16, Max: 1 << 20}),
	)
}

func disksByLabel() map[string]string {
	const labelOffset = 1024 + 120 // in ext4's superblock
	disks := map[string]string{}
	paths, _ := filepath.Glob("/dev/vd?")
	for _, path := range paths {
		if disk, err := os.Open(path); err == nil {
			var label [16]byte
			_, _ = disk.ReadAt(label[:], labelOffset) // the mount reports a disk that is missing
			disks[string(bytes.TrimRight(label[:], "\x00"))] = path
			disk.Close()
		}
	}
	return disks
}

func addEntropy(seed []byte) error {
	random, err := os.Open("/dev/urandom")
	if err != nil {
		return err
	}
	defer random.Close()
	return reseed(random, seed)
}

func parseAddresses(ipText, gatewayText string) (ip, gateway netip.Addr, err error) {
	ip, ipErr := netip.ParseAddr(ipText)
	gateway, gatewayErr := netip.ParseAddr(gatewayText)
	return ip, gateway, cmp.Or(ipErr, gatewayErr)
}

func mountDevices() error { return mountAll(mount{"dev", "/dev", "devtmpfs", unix.MS_NOSUID, ""}) }

// reseed adds to the kernel's entropy pool, and has the generator use that at once.
func reseed(random *os.File, seed []byte) error {
	sizes := binary.NativeEndian.AppendUint32(binary.NativeEndian.AppendUint32(nil, uint32(8*len(seed))), uint32(len(seed)))
	request := slices.Concat(sizes, seed)
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, random.Fd(), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&request[0])))
	if errno == 0 {
		_, _, errno = unix.Syscall(unix.SYS_IOCTL, random.Fd(), unix.RNDRESEEDCRNG, 0)
	}
	if errno != 0 {
		return fmt.Errorf("seed the kernel: %w", errno)
	}
	return nil
}
