package supervisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"rouse/hostd/internal/logfile"
	"rouse/hostd/internal/proctree"
	"rouse/internal/durable"
	"rouse/internal/machine"
)

const (
	// headStart keeps the supervisor's own set-up from competing with a program
	// that boots quickly. Its output waits in the pipes meanwhile.
	headStart = 20 * time.Millisecond
	// sweepTimeout bounds the wait for killed processes to go.
	sweepTimeout = 10 * time.Second
	// An exit later than interruptWindow after a signal is not put down to it.
	interruptWindow = 2 * time.Minute
	// flushTimeout bounds the wait for a pipe that was passed out of the tree.
	flushTimeout = time.Second
)

// run is the supervisor's side of one run. Its goroutines end with the process.
type run struct {
	program Program
	port    port
	logs    *logfile.Writer

	lock           *os.File
	pid            int
	stdout, stderr *os.File

	interruptedAt atomic.Pointer[time.Time]

	mu    sync.Mutex // guards the rest, and orders commands
	links map[*link]struct{}
	ended bool
}

// start launches the program, unless the run has been launched before.
func (r *run) start(daemon *link) (err error) {
	if r.lock, err = lockRun(r.program.Dir); err != nil {
		return err
	}
	if err = r.claim(daemon); err == nil {
		r.pid, r.stdout, r.stderr, err = spawn(r.program, r.port)
	}
	if err != nil {
		if !errors.Is(err, errLocked) {
			_ = r.lock.Truncate(0) // the run has not begun after all
		}
		unlockRun(r.lock)
	}
	return err
}

// claim records that the run has begun. It does not sync: a power cut ends the
// run too, and so leaves nothing to clean up or to launch twice.
func (r *run) claim(daemon *link) error {
	if _, begun := readRecord(r.program.Dir, runName, r.program.Run); begun {
		return errLocked
	}
	if daemon.hungUp() { // the next daemon may have looked before the lock was taken
		return errors.New("the node stopped during the launch")
	}
	data, err := json.Marshal(record{Version: version, Run: r.program.Run, PID: os.Getpid(), Marker: r.program.Marker, BootID: bootID()})
	if err == nil {
		_, err = r.lock.WriteAt(data, 0)
	}
	return err
}

// serve supervises the program until nothing is left of it.
func (r *run) serve(daemon *link, signals <-chan os.Signal) {
	r.links = map[*link]struct{}{}
	r.attach(daemon, true)
	time.Sleep(headStart)
	if err := r.listen(); err != nil {
		// No later daemon could reach the program, so it may not stay.
		r.logs.Note("could not supervise: " + err.Error())
		proctree.Kill(os.Getpid())
	}
	r.logs.Note(fmt.Sprintf("started as process %d with PORT=%d", r.pid, r.port))
	var copying sync.WaitGroup
	copying.Go(func() { r.logs.Copy("stdout", r.stdout) })
	copying.Go(func() { r.logs.Copy("stderr", r.stderr) })
	go r.relay(signals)

	exit := r.awaitMain()
	sweep()
	_ = r.stdout.SetReadDeadline(time.Now().Add(flushTimeout))
	_ = r.stderr.SetReadDeadline(time.Now().Add(flushTimeout))
	copying.Wait()
	if at := r.interruptedAt.Load(); at != nil {
		exit.Interrupted = time.Since(*at) < interruptWindow
	}
	r.finish(exit)
}

// awaitMain reaps orphans until the main process has exited.
func (r *run) awaitMain() machine.Exit {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		if errors.Is(err, syscall.EINTR) || err == nil && pid != r.pid {
			continue
		}
		r.mu.Lock()
		r.ended = true
		r.mu.Unlock()
		exit := machine.Exit{Code: status.ExitStatus(), ExitedAt: time.Now().UTC()}
		if err != nil {
			exit.Code, exit.Error = -1, "its exit status was lost: "+err.Error()
		} else if status.Signaled() {
			exit.Code, exit.Signal = 128+int(status.Signal()), int(status.Signal())
		}
		return exit
	}
}

// sweep kills and reaps what the main process left behind.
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

// finish stores the exit and frees the machine before it tells the daemon,
// which may launch the next run at once.
func (r *run) finish(exit machine.Exit) {
	r.logs.Note(exit.String())
	data, err := json.Marshal(record{Version: version, Run: r.program.Run, Exit: exit})
	if err == nil {
		err = durable.WriteFile(filepath.Join(r.program.Dir, exitName), data)
	}
	if err != nil {
		r.logs.Note("could not store the exit status: " + err.Error())
	}
	r.logs.Close()
	_ = os.Remove(filepath.Join(r.program.Dir, socketName)) // the next run replaces it anyway
	unlockRun(r.lock)

	r.mu.Lock()
	defer r.mu.Unlock()
	for l := range r.links {
		_ = l.report(report{Kind: reportExited, Exit: &exit}) // a daemon that is away reads the file
	}
}
