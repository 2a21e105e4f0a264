package baseline

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Restore times a VMM on a copy of the snapshot in scratch, until ask has its answer. The
// copy is cached and on disk, as the original is. The VMM has no jail and sets no clock.
func (vm VM) Restore(ctx context.Context, scratch string, pause time.Duration, ask func(context.Context) error) (time.Duration, error) {
	defer func() { _ = os.RemoveAll(scratch) }()
	const copyFiles = `mkdir "$1"; ln vmlinux initrd image "$1"; cp state memory scratch "$1"; sync "$1"/*`
	copying := exec.CommandContext(ctx, "sh", "-ec", copyFiles, "sh", scratch)
	copying.Dir = vm.Dir
	if output, err := copying.CombinedOutput(); err != nil {
		return 0, fmt.Errorf("copy the snapshot: %w: %s", err, output)
	}
	cmd := exec.Command("firecracker", "--api-sock", "api")
	load := func(ctx context.Context) error { return loadFirecracker(ctx, scratch) }
	if !strings.Contains(vm.Args[0], "firecracker") {
		args := vm.Args
		if !slices.Contains(args, "-incoming") {
			args = append(slices.Clone(args), "-incoming", "defer")
		}
		fds, pairErr := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		tap, tapErr := openTap(vm.Tap)
		if err := cmp.Or(pairErr, tapErr); err != nil {
			return 0, err
		}
		ours := os.NewFile(uintptr(fds[0]), "monitor")
		theirs := os.NewFile(uintptr(fds[1]), "monitor")
		defer ours.Close()
		defer tap.Close()
		cmd = exec.Command(args[0], args[1:]...)
		cmd.ExtraFiles = []*os.File{theirs, tap}
		load = func(context.Context) error { theirs.Close(); return loadQEMU(ours, scratch) }
	}
	cmd.Dir = scratch
	return timeUntilResponse(ctx, cmd, pause, func(ctx context.Context) error {
		if err := load(ctx); err != nil {
			return fmt.Errorf("restore with %s: %w", cmd.Path, err)
		}
		return ask(ctx)
	}, func() { _ = cmd.Process.Kill() })
}

func openTap(name string) (*os.File, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	return os.NewFile(uintptr(fd), name), unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
}

func loadQEMU(monitor *os.File, dir string) error {
	saved, readErr := os.ReadFile(filepath.Join(dir, "state"))
	state, writer, pipeErr := os.Pipe()
	if err := cmp.Or(readErr, pipeErr); err != nil {
		return err
	}
	defer state.Close()
	go func() { // it ends with the pipe's readers
		defer writer.Close()
		_, _ = writer.Write(saved) // QEMU reports a state that is cut short
	}()
	lines := bufio.NewScanner(monitor)
	for _, step := range []struct {
		command, until string
		rights         []byte
	}{
		{`{"execute":"qmp_capabilities"}`, `"return"`, nil},
		{`{"execute":"migrate-set-capabilities","arguments":{"capabilities":[{"capability":"x-ignore-shared","state":true},{"capability":"events","state":true}]}}`, `"return"`, nil},
		{`{"execute":"getfd","arguments":{"fdname":"s"}}`, `"return"`, unix.UnixRights(int(state.Fd()))},
		{`{"execute":"migrate-incoming","arguments":{"uri":"fd:s"}}`, `"completed"`, nil},
		{`{"execute":"cont"}`, `"return"`, nil},
	} {
		if err := unix.Sendmsg(int(monitor.Fd()), []byte(step.command), step.rights, nil, unix.MSG_NOSIGNAL); err != nil {
			return err
		}
		for {
			if !lines.Scan() || strings.Contains(lines.Text(), `"error"`) {
				return fmt.Errorf("%s got %q", step.command, lines.Text())
			}
			if strings.Contains(lines.Text(), step.until) {
				break
			}
		}
	}
	return nil
}

func loadFirecracker(ctx context.Context, dir string) error {
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			for {
				if conn, err := net.Dial("unix", filepath.Join(dir, "api")); err == nil || ctx.Err() != nil {
					return conn, err
				}
				_ = unix.Nanosleep(&unix.Timespec{Nsec: 200_000}, nil)
			}
		},
	}}
	req, err := http.NewRequestWithContext(ctx, http.MethodPut, "http://firecracker/snapshot/load",
		strings.NewReader(`{"snapshot_path":"state","mem_backend":{"backend_type":"File","backend_path":"memory"},"resume_vm":true}`))
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	resp.Body.Close()
	if resp.StatusCode != http.StatusNoContent {
		return fmt.Errorf("the load got %s", resp.Status)
	}
	return nil
}
