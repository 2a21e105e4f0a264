package supervisor

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"rouse/hostd/internal/drivers/agent"
)

// spawn starts the program's main process, which is killed if the supervisor dies.
func spawn(p Program, output *Output, attachment *agent.Attachment) (pid int, err error) {
	path := agent.LookPath(p.Args[0], p.WorkDir, p.Env)
	if path == "" {
		return 0, fmt.Errorf("%q is not in the host's PATH: install it there, or write ./%[1]s for a file of the app", p.Args[0])
	}
	attr := &syscall.ProcAttr{
		Dir:   p.WorkDir,
		Env:   p.Env,
		Files: []uintptr{os.Stdin.Fd(), output.Stdout.Fd(), output.Stderr.Fd()},
		Sys:   &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL},
	}
	attachment.Apply(attr)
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
	attachment.Started(pid)
	return pid, nil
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
