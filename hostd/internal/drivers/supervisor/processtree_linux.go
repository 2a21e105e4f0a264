package supervisor

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"rouse/hostd/internal/drivers/agent"
	"rouse/hostd/internal/sys/proctree"
)

// reapTimeout bounds the wait for killed processes to exit.
const reapTimeout = 10 * time.Second

// processTree is the Workload of the process driver: all of the supervisor's descendants.
type processTree struct {
	WorkloadConfig
	port       int
	portErr    error
	output     *Output
	mainPID    int
	attachment *agent.Attachment
	signaller  proctree.Signaller

	mu     sync.Mutex // guards ending
	ending bool
}

// newProcessTree allocates the port while the supervisor is still a spare. Prepare reports a failure.
func newProcessTree() *processTree {
	t := &processTree{}
	t.port, t.portErr = allocatePort()
	return t
}

func (t *processTree) Prepare() (err error) {
	if t.portErr == nil && !portIsFree(t.port) { // another program bound the port while the spare waited
		t.port, t.portErr = allocatePort()
	}
	if t.portErr != nil {
		return t.portErr
	}
	t.Env = append(t.Env, "PORT="+strconv.Itoa(t.port))
	if t.output, err = NewOutput(); err != nil {
		return err
	}
	t.attachment, err = agent.NewAttachment(t.Attach, nil, t.output.Stdout, t.output.Stderr)
	return err
}

func (t *processTree) Start() (addr string, err error) {
	t.mainPID, err = spawn(t.Program, t.output, t.attachment)
	return "127.0.0.1:" + strconv.Itoa(t.port), err
}

// Wait reaps orphans until the main process has exited, and then kills the remaining processes.
func (t *processTree) Wait() Outcome {
	t.Logs.Note(fmt.Sprintf("started as process %d with PORT=%d", t.mainPID, t.port))
	t.output.CopyTo(t.Logs)
	defer t.output.Flush()
	inside := &agent.Agent{Env: t.Env, WorkDir: t.WorkDir, Attachment: t.attachment, Start: t.startChild}
	t.ServeChannels(inside.Serve)
	for {
		pid, status, err := proctree.Reap(0)
		if err == nil && pid != t.mainPID {
			continue
		}
		t.signaller.AwaitWrapped()
		t.refuseChildren()
		killAndReapDescendants()
		t.attachment.Finish(status)
		if err != nil {
			return Outcome{Exit: Failure("its exit status was lost: " + err.Error())}
		}
		return Outcome{Exit: ExitOf(status)}
	}
}

// startChild starts a command for the agent, unless the run is ending: nothing would kill such a command.
func (t *processTree) startChild(path string, args []string, attr *syscall.ProcAttr) (int, <-chan syscall.WaitStatus, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ending {
		return 0, nil, errors.New("the machine is stopping")
	}
	return proctree.Start(path, args, attr)
}

func (t *processTree) refuseChildren() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ending = true
}

func killAndReapDescendants() {
	deadline := time.Now().Add(reapTimeout)
	for time.Now().Before(deadline) {
		pid, _, err := proctree.Reap(syscall.WNOHANG)
		if errors.Is(err, syscall.ECHILD) {
			return
		}
		if pid == 0 { // some children are still alive
			proctree.Kill(os.Getpid())
			time.Sleep(time.Millisecond)
		}
	}
}

func (t *processTree) Signal(signal syscall.Signal) {
	t.thaw()
	t.signaller.Signal(t.mainPID, signal)
}

func (t *processTree) Kill() {
	proctree.Kill(os.Getpid())
	t.attachment.Abandon()
}
func (t *processTree) Close() {}

func (t *processTree) freeze() ([]int, error) {
	frozen, err := proctree.Freeze(os.Getpid())
	return t.mainFirst(frozen), err
}

func (t *processTree) thaw() { proctree.Thaw(t.processes()) }

// frozen returns the tree's processes if the tree is frozen, and otherwise nil. It asks the kernel,
// because the node thaws a tree without telling the supervisor.
func (t *processTree) frozen() []int {
	if !proctree.Stopped(t.mainPID) {
		return nil
	}
	return t.processes()
}

func (t *processTree) processes() []int { return t.mainFirst(proctree.Descendants(os.Getpid())) }

// mainFirst moves the main process to the front of pids. proctree.Thaw works backwards, so the main
// process thaws last, and a tree that a crash left half thawed still counts as frozen. Parents still
// precede their children, since only the main process's siblings can have been ahead of it.
func (t *processTree) mainFirst(pids []int) []int {
	if i := slices.Index(pids, t.mainPID); i > 0 {
		pids[0], pids[i] = pids[i], pids[0]
	}
	return pids
}
