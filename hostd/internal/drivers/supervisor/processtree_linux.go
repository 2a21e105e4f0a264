package supervisor

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"rouse/hostd/internal/sys/proctree"
)

// sweepTimeout bounds the wait for killed processes to go.
const sweepTimeout = 10 * time.Second

// processTree is the workload of plain processes: all of the supervisor's descendants.
type processTree struct {
	WorkloadConfig
	port    port
	portErr error
	output  *Output
	pid     int
	reaped  atomic.Bool
}

func (t *processTree) Prepare() (err error) {
	if t.portErr == nil && !t.port.free() {
		t.port, t.portErr = allocatePort()
	}
	t.output, err = NewOutput()
	return errors.Join(t.portErr, err)
}

func (t *processTree) Start() (addr string, err error) {
	t.pid, err = spawn(t.Program, t.port, t.output)
	return "127.0.0.1:" + strconv.Itoa(int(t.port)), err
}

// Wait reaps orphans until the main process has exited, and then ends the rest.
func (t *processTree) Wait() Outcome {
	t.Logs.Note(fmt.Sprintf("started as process %d with PORT=%d", t.pid, t.port))
	t.output.Log(t.Logs)
	defer t.output.Flush()
	defer sweep()
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		if errors.Is(err, syscall.EINTR) || err == nil && pid != t.pid {
			continue
		}
		t.reaped.Store(true)
		if err != nil {
			return Outcome{Exit: Failure("its exit status was lost: " + err.Error())}
		}
		return Outcome{Exit: ExitOf(status)}
	}
}

func sweep() {
	for deadline := time.Now().Add(sweepTimeout); time.Now().Before(deadline); {
		pid, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil)
		if errors.Is(err, syscall.ECHILD) {
			return
		}
		if pid == 0 {
			proctree.Kill(os.Getpid())
			time.Sleep(time.Millisecond)
		}
	}
}

func (t *processTree) Signal(signal syscall.Signal) {
	t.thaw()
	if !t.reaped.Load() {
		_ = syscall.Kill(t.pid, signal) // it may just have exited
	}
}

func (t *processTree) Kill()  { proctree.Kill(os.Getpid()) }
func (t *processTree) Close() {}

func (t *processTree) freeze() ([]int, error) {
	frozen, err := proctree.Freeze(os.Getpid())
	return t.mainFirst(frozen), err
}

func (t *processTree) thaw() { proctree.Thaw(t.mainFirst(proctree.Descendants(os.Getpid()))) }

// frozen returns the tree if it is frozen. It asks the kernel, since the daemon
// thaws a tree without telling its supervisor.
func (t *processTree) frozen() []int {
	if !proctree.Stopped(t.pid) {
		return nil
	}
	return t.mainFirst(proctree.Descendants(os.Getpid()))
}

// mainFirst makes the main process the last to thaw, so that a tree which a
// crash left half thawed still reads as frozen. Only its siblings precede it.
func (t *processTree) mainFirst(pids []int) []int {
	if i := slices.Index(pids, t.pid); i > 0 {
		pids[0], pids[i] = pids[i], pids[0]
	}
	return pids
}
