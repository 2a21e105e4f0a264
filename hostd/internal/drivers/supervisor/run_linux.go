package supervisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"rouse/hostd/internal/sys/filelock"
)

const (
	// headStart delays the rest of the supervisor's set-up, so that the set-up does not compete for
	// a core with an app that boots quickly. The app's output waits in the pipes meanwhile.
	headStart = 40 * time.Millisecond
	// interruptWindow is how long after the supervisor was signalled an exit counts as Interrupted.
	interruptWindow = 2 * time.Minute
)

// errAlreadyBegun means that another supervisor has begun the run, or resumed its snapshot.
var errAlreadyBegun = errors.New("the run has already begun")

// run is the supervisor's side of one run. Its goroutines end with the supervisor's process.
type run struct {
	WorkloadConfig
	kinds       Kinds
	defaultTree *processTree // becomes the workload if the Program has no Kind
	workload    Workload
	lock        *os.File // run.json, once it is locked
	addr        string

	interruptedAt atomic.Pointer[time.Time]

	mu       sync.Mutex // guards the fields below, and lets one command execute at a time
	conns    map[*controlConn]struct{}
	snapshot *snapshotAttempt // the latest attempt, or nil
	ended    bool             // the workload's Wait has returned
}

// precreate prepares the workload, and waits until the node sends verbLaunch or disconnects.
func (r *run) precreate(node *controlConn) error {
	if err := r.prepareWorkload(); err != nil {
		return err
	}
	if err := node.sendReport(report{Kind: reportPrecreated}); err != nil {
		return err
	}
	_, err := node.receiveCommand()
	return err
}

// launch records that the run has begun, and starts the app.
func (r *run) launch(node *controlConn) (err error) {
	if err := r.begin(node); err != nil {
		return err
	}
	if r.workload == nil { // unless it was precreated
		if err := r.prepareWorkload(); err != nil {
			return err
		}
	}
	r.addr, err = r.workload.Start()
	return err
}

func (r *run) prepareWorkload() error {
	if r.Kind == "" {
		r.defaultTree.WorkloadConfig = r.WorkloadConfig
		r.workload = r.defaultTree
		return r.workload.Prepare()
	}
	newWorkload := r.kinds[r.Kind]
	if newWorkload == nil {
		return fmt.Errorf("a version %d supervisor cannot run a %s", version, r.Kind)
	}
	workload, err := newWorkload(r.WorkloadConfig)
	if err != nil {
		return err
	}
	r.workload = workload
	return r.workload.Prepare()
}

// begin locks run.json, and records there that the run has begun. It does not sync the file: a power
// cut ends the run too, and so leaves nothing to clean up or to launch twice.
func (r *run) begin(node *controlConn) (err error) {
	if r.lock, err = lockRun(r.Dir); err != nil {
		return err
	}
	previous, _ := readRecord(r.Dir, exitFile, r.Run)
	_, begun := readRecord(r.Dir, runFile, r.Run)
	switch {
	case r.Resume && !previous.resumable(), !r.Resume && begun:
		return errAlreadyBegun
	case node.peerClosed(): // the next node may already have heard from Launched that the run has not begun
		return errors.New("the node stopped during the launch")
	}
	data, err := json.Marshal(record{Version: version, Run: r.Run, PID: os.Getpid(), Marker: r.Marker, BootID: bootID()})
	if err != nil {
		return err
	}
	if _, err := r.lock.WriteAt(data, 0); err != nil {
		return err
	}
	if !r.Resume {
		return nil
	}
	r.SavedSnapshot = previous.Snapshot
	return removeOutcome(r.Dir) // now no other supervisor can resume this snapshot
}

// failLaunch cleans up after a launch that did not start the app, and tells the node why.
func (r *run) failLaunch(node *controlConn, cause error) error {
	if r.workload != nil {
		r.workload.Close()
	}
	answer := report{Kind: reportFailed, Error: cause.Error()}
	switch {
	case errors.Is(cause, errLocked), errors.Is(cause, errAlreadyBegun):
		answer = report{Kind: reportAlreadyBegun}
	case r.lock == nil: // without the lock, the files are not this supervisor's to change
	case r.SavedSnapshot != nil:
		r.storeOutcome(Outcome{Exit: Failure("its snapshot could not be resumed: " + cause.Error())})
	case !r.Resume:
		r.Logs.Note("could not start: " + cause.Error())
		_ = r.lock.Truncate(0) // the run has not begun after all
	}
	if r.lock != nil {
		filelock.Unlock(r.lock)
	}
	return node.sendReport(answer)
}

// serve supervises the started workload until it has exited or been snapshotted.
func (r *run) serve(parent *controlConn, signals <-chan os.Signal) {
	r.addConn(parent, true)
	time.Sleep(headStart)
	if err := r.listen(); err != nil {
		// A restarted node could not reach the app, so the app must not keep running.
		r.Logs.Note("could not supervise: " + err.Error())
		r.workload.Kill()
	}
	go r.relaySignals(signals)

	outcome := r.workload.Wait()
	r.mu.Lock()
	r.ended = true
	r.mu.Unlock()
	r.workload.Close()
	if at := r.interruptedAt.Load(); at != nil {
		outcome.Exit.Interrupted = time.Since(*at) < interruptWindow
	}
	r.finish(outcome)
}

// finish stores the outcome and unlocks run.json before it tells the node, because the node may launch
// the next run at once.
func (r *run) finish(outcome Outcome) {
	r.storeOutcome(outcome)
	r.Logs.Close()
	_ = os.Remove(filepath.Join(r.Dir, socketFile)) // the next run replaces the socket anyway
	filelock.Unlock(r.lock)

	r.mu.Lock()
	defer r.mu.Unlock()
	exited := report{Kind: reportExited, Exit: &outcome.Exit, Snapshotted: outcome.Snapshot != nil}
	for node := range r.conns {
		_ = node.sendReport(exited) // a node that misses the report reads exit.json
	}
}

func (r *run) storeOutcome(outcome Outcome) {
	if outcome.Snapshot == nil {
		r.Logs.Note(outcome.Exit.String())
	}
	if err := writeOutcome(r.Dir, r.Run, outcome); err != nil {
		r.Logs.Note("could not store the exit status: " + err.Error())
	}
}
