package supervisor

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"rouse/hostd/internal/sys/filelock"
	"rouse/internal/base/durable"
)

const (
	// headStart keeps the supervisor's own set-up from competing with a program
	// that boots quickly. Its output waits in the pipes meanwhile.
	headStart = 40 * time.Millisecond
	// An exit later than interruptWindow after a signal is not put down to it.
	interruptWindow = 2 * time.Minute
)

// run is the supervisor's side of one run. Its goroutines end with the process.
type run struct {
	WorkloadConfig
	workload Workload
	lock     *os.File
	addr     string

	interruptedAt atomic.Pointer[time.Time]

	mu       sync.Mutex // guards the rest, and orders commands
	conns    map[*controlConn]struct{}
	snapshot *snapshotAttempt
	ended    bool
}

// begin takes the machine, and records that the run has begun. It does not sync: a
// power cut ends the run too, and so leaves nothing to clean up or to launch twice.
func (r *run) begin(daemon *controlConn) (err error) {
	if r.lock, err = lockRun(r.Dir); err != nil {
		return err
	}
	ended, _ := readRecord(r.Dir, exitName, r.Run)
	_, begun := readRecord(r.Dir, runName, r.Run)
	switch {
	case r.Resume && !ended.resumable(), !r.Resume && begun:
		return errLocked
	case daemon.peerClosed(): // the next daemon may have looked before the lock was taken
		return errors.New("the node stopped during the launch")
	}
	data, err := json.Marshal(record{Version: version, Run: r.Run, PID: os.Getpid(), Marker: r.Marker, BootID: bootID()})
	if err == nil {
		_, err = r.lock.WriteAt(data, 0)
	}
	if err == nil && r.Resume { // from here on, nobody else can resume it
		r.SavedSnapshot = ended.Snapshot
		err = os.Remove(filepath.Join(r.Dir, exitName))
	}
	return err
}

// failLaunch ends a run that did not get going, and tells the daemon why.
func (r *run) failLaunch(daemon *controlConn, cause error) error {
	if r.workload != nil {
		r.workload.Close()
	}
	answer := report{Kind: reportAlreadyBegun}
	if !errors.Is(cause, errLocked) {
		answer = report{Kind: reportFailed, Error: cause.Error()}
		switch {
		case r.lock == nil:
		case r.SavedSnapshot != nil:
			r.store(Outcome{Exit: Failure("its snapshot could not be resumed: " + cause.Error())})
		case !r.Resume:
			r.Logs.Note("could not start: " + cause.Error())
			_ = r.lock.Truncate(0) // the run has not begun after all
		}
	}
	if r.lock != nil {
		filelock.Unlock(r.lock)
	}
	return daemon.sendReport(answer)
}

// serve supervises the workload until nothing is left of it.
func (r *run) serve(daemon *controlConn, signals <-chan os.Signal) {
	r.conns = map[*controlConn]struct{}{}
	r.attach(daemon, true)
	time.Sleep(headStart)
	if err := r.listen(); err != nil {
		// No later daemon could reach the program, so it may not stay.
		r.Logs.Note("could not supervise: " + err.Error())
		r.workload.Kill()
	}
	go r.relaySignals(signals)

	ending := r.workload.Wait()
	r.mu.Lock()
	r.ended = true
	r.mu.Unlock()
	r.workload.Close()
	if at := r.interruptedAt.Load(); at != nil {
		ending.Exit.Interrupted = time.Since(*at) < interruptWindow
	}
	r.finish(ending)
}

// finish stores the ending and frees the machine before it tells the daemon,
// which may launch the next run at once.
func (r *run) finish(ending Outcome) {
	r.store(ending)
	r.Logs.Close()
	_ = os.Remove(filepath.Join(r.Dir, socketName)) // the next run replaces it anyway
	filelock.Unlock(r.lock)

	r.mu.Lock()
	defer r.mu.Unlock()
	for l := range r.conns {
		// A daemon that is away reads the file.
		_ = l.sendReport(report{Kind: reportExited, Exit: &ending.Exit, Snapshotted: ending.Snapshot != nil})
	}
}

func (r *run) store(ending Outcome) {
	if ending.Snapshot == nil {
		r.Logs.Note(ending.Exit.String())
	}
	if err := writeOutcome(r.Dir, r.Run, ending); err != nil {
		r.Logs.Note("could not store the exit status: " + err.Error())
	}
}

func writeOutcome(dir string, run uint64, ending Outcome) error {
	data, err := json.Marshal(record{Version: version, Run: run, BootID: bootID(), Outcome: ending})
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(dir, exitName), data)
}
