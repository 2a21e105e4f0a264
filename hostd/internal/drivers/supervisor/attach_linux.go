package supervisor

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"rouse/hostd/internal/sys/filelock"
	"rouse/internal/model/machine"
)

// Launched reports whether a run has begun in dir. A supervisor that has yet to
// take the lock gives up when it finds that its daemon has gone.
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
	_, begun := readRecord(dir, runName, run)
	return begun, nil
}

// Attach finds a run that some daemon launched in dir.
func Attach(ctx context.Context, dir string, run uint64) (*Handle, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil { // so that one removed by hand can be destroyed
		return nil, err
	}
	for {
		lock, err := lockRun(dir)
		if err == nil {
			defer filelock.Unlock(lock)
			return exitedHandle(readOutcome(dir, run)), nil
		} else if !errors.Is(err, errLocked) {
			return nil, err
		}
		// A supervisor that is starting or finishing has the lock but no socket.
		handle, err := dial(ctx, dir)
		if err == nil {
			return handle, nil
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("the supervisor in %s does not answer: %w", dir, err)
		case <-time.After(2 * time.Millisecond):
		}
	}
}

// End stops whatever run dir has, and removes its records, for a host that has lost count.
func End(ctx context.Context, dir string) error {
	const grace, timeout = 10 * time.Second, time.Minute
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var latest record
	data, _ := os.ReadFile(filepath.Join(dir, runName)) // it may never have run
	_ = json.NewDecoder(bytes.NewReader(data)).Decode(&latest)
	handle, err := Attach(ctx, dir, latest.Run)
	if err != nil {
		return err
	}
	defer handle.Release()
	err = handle.Signal(ctx, "SIGTERM")
	for kill := time.After(grace); err == nil; {
		select {
		case <-handle.Exited():
			return errors.Join(os.RemoveAll(filepath.Join(dir, exitName)), os.RemoveAll(filepath.Join(dir, runName)))
		case <-kill:
			err = handle.Kill(ctx)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return fmt.Errorf("end the machine in %s: %w", dir, err)
}

// DiscardSnapshot ends a parked run, and does nothing to any other.
func DiscardSnapshot(dir string, run uint64, exit machine.Exit) error {
	lock, err := lockRun(dir)
	if err != nil {
		return err
	}
	defer filelock.Unlock(lock)
	if stored, _ := readRecord(dir, exitName, run); stored.Snapshot == nil {
		return nil
	}
	// The removal comes first, since it works on a full disk.
	if err := os.Remove(filepath.Join(dir, exitName)); err != nil {
		return err
	}
	_ = writeOutcome(dir, run, Outcome{Exit: exit}) // without it, the run reads as lost
	return nil
}

func dial(ctx context.Context, dir string) (handle *Handle, err error) {
	err = withSocketPath(dir, func(path string) error {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
		if err != nil {
			return err
		}
		l := newControlConn(conn)
		greeting, err := l.receiveReport(ctx)
		if err != nil {
			conn.Close()
			return err
		}
		handle = newHandle(l, nil, dir, greeting)
		return nil
	})
	return handle, err
}

// receiveReport reads a supervisor's next report, until ctx ends.
func (l *controlConn) receiveReport(ctx context.Context) (r report, err error) {
	stop := context.AfterFunc(ctx, func() { _ = l.conn.SetReadDeadline(time.Now()) })
	err = l.decoder.Decode(&r)
	if !stop() {
		err = ctx.Err()
	}
	return r, err
}
