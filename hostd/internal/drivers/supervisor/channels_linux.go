package supervisor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"rouse/hostd/internal/drivers/agent"
	"rouse/hostd/internal/drivers/driver"
)

// ListenForChannels opens the socket in a machine's directory at which the node reaches the run's agent.
func ListenForChannels(dir string) (*net.UnixListener, error) { return listenIn(dir, channelSocket) }

// ServeChannels calls serve for each channel, in the background, until the supervisor exits.
// If it cannot, the app runs on, and its log says why.
func (c *WorkloadConfig) ServeChannels(serve func(net.Conn)) {
	listener, err := ListenForChannels(c.Dir)
	if err != nil {
		c.Logs.Note("nobody can get into this run: " + err.Error())
		return
	}
	go agent.Accept(listener, serve)
}

// listenIn replaces the socket that an earlier supervisor may have left.
func listenIn(dir, name string) (listener *net.UnixListener, err error) {
	err = withSocketPath(dir, name, func(path string) error {
		_ = os.Remove(path)
		listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: path})
		return err
	})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false) // its path has already lost its meaning
	return listener, nil
}

func dialIn(ctx context.Context, dir, name string) (conn net.Conn, err error) {
	err = withSocketPath(dir, name, func(path string) error {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return err
	})
	return conn, err
}

// DialAgent implements driver.Instance. It tries until ctx ends, since a supervisor listens only after its head start.
func (h *Handle) DialAgent(ctx context.Context) (net.Conn, error) {
	for !h.hasExited() {
		if !h.hasAgent {
			return nil, driver.ErrNoAgent
		}
		conn, err := dialIn(ctx, h.dir, channelSocket)
		if err == nil {
			agent.Widen(conn)
			return conn, nil
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("the machine's agent does not answer: %w", err)
		case <-time.After(5 * time.Millisecond):
		}
	}
	return nil, errors.New("the machine is no longer running")
}
