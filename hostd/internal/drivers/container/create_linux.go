package container

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"rouse/hostd/internal/drivers/guest"
	"rouse/hostd/internal/drivers/sandbox"
	"rouse/hostd/internal/sys/ext4"
)

// create runs the container's init, and returns its process id. The mounts are made in
// a namespace that one thread has for the purpose, so the host never sees them, and
// they end with the container whatever becomes of its supervisor.
func (c *container) create(control *os.File) (pid int, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // and never unlocked, so that the thread ends
		if err = unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return
		}
		unix.Umask(0o022) // for the directories that runc makes in the image
		if err = unix.Mount("", "/", "", unix.MS_SLAVE|unix.MS_REC, ""); err != nil {
			return
		}
		if err = c.assemble(); err == nil {
			pid, err = c.runRunc(control)
		}
	}()
	<-done
	return pid, err
}

// assemble works in the run's directory, by relative paths: overlayfs would split a
// path of the operator's at a comma or a colon.
func (c *container) assemble() error {
	if err := os.Chdir(sandbox.RunDir(c.Dir)); err != nil { // the thread has its own since Unshare
		return err
	}
	for _, dir := range []string{"root", "scratch", "volume"} {
		if err := os.Mkdir(dir, 0o700); err != nil {
			return err
		}
	}
	if err := cmp.Or(os.Symlink(c.Tree, "image"), ext4.Mount(c.Scratch, "scratch")); err != nil {
		return err
	}
	if err := unix.Mount("overlay", "root", "overlay", unix.MS_NODEV, "lowerdir=image,upperdir=scratch/upper,workdir=scratch/work"); err != nil {
		return fmt.Errorf("mount the image: %w", err)
	}
	var volume string
	if c.Volume != "" {
		volume = filepath.Join("volume", guest.VolumeData)
		if err := ext4.Mount(c.Volume, "volume"); err != nil {
			return err
		}
		if info, err := os.Lstat(volume); err != nil || !info.IsDir() { // a VM that had it could have left a link
			return errors.New("the volume has lost its data directory")
		}
	}
	spec, err := c.spec("root", volume)
	if err != nil {
		return err
	}
	config, err := json.Marshal(spec)
	return cmp.Or(err, os.WriteFile("config.json", config, 0o600))
}

// runRunc leaves the init as the supervisor's child, and no runc process.
func (c *container) runRunc(control *os.File) (int, error) {
	ctx, cancel := context.WithTimeout(context.Background(), createTimeout)
	defer cancel()
	dir := sandbox.RunDir(c.Dir)
	cmd := exec.CommandContext(ctx, c.Runc, "--root", filepath.Join(dir, "runc"), "--log", "runc.log", "--log-format", "json",
		"run", "--detach", "--pid-file", "init.pid", "--preserve-fds", "1", c.ID)
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = c.output.Stdout, c.output.Stderr, []*os.File{control}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Run(); err != nil {
		var last struct{ Msg string }
		log, _ := os.ReadFile("runc.log")
		log = bytes.TrimSpace(log)
		_ = json.Unmarshal(log[bytes.LastIndexByte(log, '\n')+1:], &last) // the status alone will have to do
		return 0, fmt.Errorf("runc: %s", cmp.Or(last.Msg, err.Error()))
	}
	pid, err := os.ReadFile("init.pid")
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(pid))
}
