package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"time"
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
	defer unlockRun(lock)
	_, begun := readRecord(dir, runName, run)
	return begun, nil
}

// Attach finds a run that some daemon launched in dir.
func Attach(ctx context.Context, dir string, run uint64) (*Handle, error) {
	for {
		lock, err := lockRun(dir)
		if err == nil {
			defer unlockRun(lock)
			return exitedHandle(endOf(dir, run)), nil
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

func dial(ctx context.Context, dir string) (handle *Handle, err error) {
	err = withSocketPath(dir, func(path string) error {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
		if err != nil {
			return err
		}
		l := newLink(conn)
		greeting, err := l.greeting(ctx)
		if err != nil {
			conn.Close()
			return err
		}
		handle = newHandle(l, nil, dir, greeting)
		return nil
	})
	return handle, err
}

// greeting reads a supervisor's first report, by ctx's deadline.
func (l *link) greeting(ctx context.Context) (r report, err error) {
	deadline, _ := ctx.Deadline()
	err = errors.Join(l.conn.SetReadDeadline(deadline), l.decoder.Decode(&r), l.conn.SetReadDeadline(time.Time{}))
	return r, err
}
