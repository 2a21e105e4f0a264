package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"rouse/hostd/internal/sys/filelock"
	"rouse/hostd/internal/sys/unixsocket"
	"rouse/internal/model/machine"
)

// Launched reports whether the run has begun in dir. An answer of false is final: an earlier node's
// supervisor that has yet to lock run.json will find that its node has gone, and give up.
func Launched(dir string, run uint64) (bool, error) {
	lock, err := lockRun(dir)
	switch {
	case errors.Is(err, errLocked):
		return true, nil
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case err != nil:
		return false, err
	}
	defer filelock.Unlock(lock)
	_, begun := readRecord(dir, runFile, run)
	return begun, nil
}

// Attach returns a Handle for a run that this node or an earlier node launched in dir. If the run
// has no supervisor any more, the Handle has exited already.
func Attach(ctx context.Context, dir string, run uint64) (*Handle, error) {
	// A machine whose directory was removed by hand must still be possible to destroy.
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	for {
		lock, err := lockRun(dir)
		if err == nil {
			exit, snapshotted := recoverOutcome(dir, run)
			filelock.Unlock(lock)
			return exitedHandle(exit, snapshotted), nil
		}
		if !errors.Is(err, errLocked) {
			return nil, err
		}
		handle, err := dial(ctx, dir)
		if err == nil {
			return handle, nil
		}
		// A supervisor that is starting or finishing has the lock but no socket, so try again.
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("the supervisor in %s does not answer: %w", dir, err)
		case <-time.After(2 * time.Millisecond):
		}
	}
}

// dial connects to the supervisor that listens in dir.
func dial(ctx context.Context, dir string) (*Handle, error) {
	conn, err := unixsocket.Dial(filepath.Join(dir, socketFile))
	if err != nil {
		return nil, err
	}
	control := newControlConn(conn)
	running, err := control.receiveReport(ctx)
	if err != nil {
		control.close()
		return nil, err
	}
	return newHandle(control, nil, dir, running), nil
}

// End stops the run in dir, whatever its number, and removes run.json and exit.json. It is for a host
// whose journal does not know the machine's latest run, as after a backup was restored.
func End(ctx context.Context, dir string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	latest, _ := readLatestRecord(dir, runFile) // the machine may never have run
	handle, err := Attach(ctx, dir, latest.Run)
	if err != nil {
		return err
	}
	defer handle.Release()
	if err := terminate(ctx, handle); err != nil {
		return fmt.Errorf("end the machine in %s: %w", dir, err)
	}
	if err := os.RemoveAll(filepath.Join(dir, exitFile)); err != nil {
		return err
	}
	return os.RemoveAll(filepath.Join(dir, runFile))
}

// terminate sends SIGTERM, kills the workload after a grace period, and waits for the exit.
func terminate(ctx context.Context, handle *Handle) error {
	const gracePeriod = 10 * time.Second
	err := handle.Signal(ctx, "SIGTERM")
	overdue := time.After(gracePeriod)
	for err == nil {
		select {
		case <-handle.Exited():
			return nil
		case <-overdue:
			err = handle.Kill(ctx)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

// DiscardSnapshot ends a snapshotted run with the given exit, so that the run can never be resumed.
// It does nothing to a run that has ended.
func DiscardSnapshot(dir string, run uint64, exit machine.Exit) error {
	lock, err := lockRun(dir)
	if err != nil {
		return err
	}
	defer filelock.Unlock(lock)
	if stored, _ := readRecord(dir, exitFile, run); stored.Snapshot == nil {
		return nil
	}
	// The removal comes first, because it succeeds on a full disk, where the write may not.
	if err := removeOutcome(dir); err != nil {
		return err
	}
	_ = writeOutcome(dir, run, Outcome{Exit: exit}) // without the file, the supervisor seems to have been killed
	return nil
}
