package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/moby/sys/user"

	"rouse/hostd/internal/drivers/guest"
	"rouse/hostd/internal/sys/proctree"
)

// process is the app's main process.
type process struct {
	guest.App
	user      *user.ExecUser
	path      string
	pid       int
	signaller proctree.Signaller
}

// prepare writes the app's files and finds its user and program. It runs inside the image, where no link can lead to the host's files.
func (p *process) prepare() (err error) {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT) // the app must not be able to end the init
	if p.user, err = user.GetExecUserPath(p.User, &user.ExecUser{Home: "/"}, "/etc/passwd", "/etc/group"); err != nil {
		return fmt.Errorf("the image's USER is %q: %w", p.User, err)
	}
	for _, file := range p.Files {
		if err := p.write(file); err != nil {
			return fmt.Errorf("write the file %s: %w", file.Path, err)
		}
	}
	if p.variable("HOME") == "" {
		p.Env = append(p.Env, "HOME="+p.user.Home)
	}
	if _, err := os.Stat("/tmp"); err != nil {
		_ = errors.Join(os.Mkdir("/tmp", 0), os.Chmod("/tmp", 0o777|os.ModeSticky)) // an app may do without
	}
	if err := cmp.Or(os.MkdirAll(p.WorkDir, 0o755), os.Chdir(p.WorkDir)); err != nil {
		return fmt.Errorf("the image's WORKDIR cannot be entered: %w", err)
	}
	if err := p.claimVolume(); err != nil {
		return err
	}
	if err := os.Setenv("PATH", p.variable("PATH")); err != nil {
		return err
	}
	p.path = p.Args[0]
	if !strings.Contains(p.path, "/") {
		if p.path, err = exec.LookPath(p.path); err != nil && !errors.Is(err, exec.ErrDot) {
			return fmt.Errorf("%q is not in the image's PATH (%s): correct the command, or add the program to the image", p.Args[0], p.variable("PATH"))
		}
	}
	return nil
}

func (p *process) variable(name string) string {
	for _, variable := range slices.Backward(p.Env) {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return value
		}
	}
	return ""
}

// write replaces a file. It does not follow a link, which many images have for resolv.conf.
func (p *process) write(file guest.File) error {
	_ = os.Remove(file.Path) // the write reports what is in the way
	err := cmp.Or(os.MkdirAll(filepath.Dir(file.Path), 0o755), os.WriteFile(file.Path, file.Data, file.Mode), os.Chmod(file.Path, file.Mode))
	if err == nil && file.Owned {
		err = os.Chown(file.Path, p.user.Uid, p.user.Gid)
	}
	return err
}

// claimVolume gives the volume to the app's user, if root still owns it.
func (p *process) claimVolume() error {
	var info syscall.Stat_t
	if p.VolumePath == "" || p.user.Uid == 0 || syscall.Stat(p.VolumePath, &info) != nil || info.Uid != 0 {
		return nil
	}
	return os.Chown(p.VolumePath, p.user.Uid, p.user.Gid)
}

func (p *process) start(stdout, stderr *os.File) (err error) {
	credential := &syscall.Credential{Uid: uint32(p.user.Uid), Gid: uint32(p.user.Gid)}
	for _, group := range p.user.Sgids {
		credential.Groups = append(credential.Groups, uint32(group))
	}
	stdin, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer stdin.Close()
	for _, pipe := range []*os.File{stdout, stderr} {
		_ = pipe.Chown(p.user.Uid, p.user.Gid) // only so that it can open /dev/stdout
	}
	p.pid, err = syscall.ForkExec(p.path, p.Args, &syscall.ProcAttr{
		Env: p.Env, Files: []uintptr{stdin.Fd(), stdout.Fd(), stderr.Fd()}, Sys: &syscall.SysProcAttr{Setsid: true, Credential: credential},
	})
	if err != nil {
		return explainExec(p.Args[0], p.path, err)
	}
	// When memory runs out, the kernel is to kill the app before the init. The app may have exited already.
	_ = os.WriteFile("/proc/"+strconv.Itoa(p.pid)+"/oom_score_adj", []byte("500"), 0)
	return nil
}

func explainExec(name, path string, err error) error {
	_, missing := os.Stat(path)
	switch {
	case missing != nil:
		return fmt.Errorf("%s does not exist in the image: correct the command, or add the program", name)
	case errors.Is(err, syscall.ENOENT):
		return fmt.Errorf("%s needs an interpreter or loader that is not in the machine: use an image that has it, or a static program", name)
	case errors.Is(err, syscall.EACCES):
		return fmt.Errorf("%s may not be run by the image's user: make it executable with chmod +x", name)
	case errors.Is(err, syscall.ENOEXEC):
		return fmt.Errorf("%s is not a program for this host's CPU, or lacks a #! line", name)
	}
	return fmt.Errorf("run %s: %w", name, err)
}

func (p *process) signal(number []byte) {
	if len(number) == 1 {
		p.signaller.Signal(p.pid, syscall.Signal(number[0]))
	}
}

// wait reaps orphans until the main process has exited, and whatever was signalled in its place.
func (p *process) wait() (status syscall.WaitStatus) {
	for {
		if pid, err := syscall.Wait4(-1, &status, 0, nil); pid == p.pid || errors.Is(err, syscall.ECHILD) {
			p.signaller.AwaitWrapped()
			return status
		}
	}
}
