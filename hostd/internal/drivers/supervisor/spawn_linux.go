package supervisor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// spawn starts the program's main process, which is killed if the supervisor dies.
func spawn(p Program, port int, output *Output) (pid int, err error) {
	path, err := findExecutable(p)
	if err != nil {
		return 0, err
	}
	attr := &syscall.ProcAttr{
		Dir:   p.WorkDir,
		Env:   append(p.Env, "PORT="+strconv.Itoa(port)),
		Files: []uintptr{os.Stdin.Fd(), output.Stdout.Fd(), output.Stderr.Fd()},
		Sys:   &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL},
	}
	pid, err = syscall.ForkExec(path, p.Args, attr)
	// A file that was just unpacked stays open for writing, for a moment, in any child that the node
	// forked meanwhile. The kernel refuses to run such a file.
	for tries := 0; errors.Is(err, syscall.ETXTBSY) && tries < 100; tries++ {
		time.Sleep(5 * time.Millisecond)
		pid, err = syscall.ForkExec(path, p.Args, attr)
	}
	if err != nil {
		return 0, explainExec(p.Args[0], path, err)
	}
	return pid, nil
}

// findExecutable resolves the command as a shell in the program's own
// directory and environment would.
func findExecutable(p Program) (string, error) {
	name := p.Args[0]
	inWorkDir := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(p.WorkDir, path)
	}
	if strings.Contains(name, "/") {
		return inWorkDir(name), nil
	}
	var searched string
	for _, variable := range p.Env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			searched = value
		}
	}
	for _, dir := range filepath.SplitList(searched) {
		path := inWorkDir(filepath.Join(dir, name))
		if info, err := os.Stat(path); err == nil && !info.IsDir() && unix.Access(path, unix.X_OK) == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%q is not in the host's PATH: install it there, or write ./%s for a file of the app", name, name)
}

// explainExec turns an error from exec into advice for the app's owner.
func explainExec(name, path string, err error) error {
	_, statErr := os.Stat(path)
	switch {
	case statErr != nil && errors.Is(err, syscall.ENOENT):
		return fmt.Errorf("%s does not exist: build it before deploying, or correct the command", name)
	case errors.Is(err, syscall.ENOENT):
		return fmt.Errorf("%s needs an interpreter or loader that the host lacks: check its #! line and its line endings", name)
	case errors.Is(err, syscall.EACCES):
		return fmt.Errorf("%s may not be run: make it executable with chmod +x", name)
	case errors.Is(err, syscall.ENOEXEC):
		return fmt.Errorf("%s is not a program for this host: build it for the host's system, or give it a #! line", name)
	}
	return fmt.Errorf("run %s: %w", name, err)
}
