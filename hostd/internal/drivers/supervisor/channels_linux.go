package supervisor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"time"

	"rouse/hostd/internal/drivers/agent"
	"rouse/hostd/internal/drivers/driver"
	"rouse/hostd/internal/sys/unixsocket"
)

// ListenForChannels opens the socket in a machine's directory at which the node reaches the run's agent.
func ListenForChannels(dir string) (*net.UnixListener, error) {
	return unixsocket.Listen(filepath.Join(dir, channelSocket))
}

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

// DialAgent implements driver.Instance. It tries until ctx ends, since a supervisor listens only after its head start.
func (h *Handle) DialAgent(ctx context.Context) (net.Conn, error) {
	for !h.hasExited() {
		if !h.hasAgent {
			return nil, driver.ErrNoAgent
		}
		conn, err := unixsocket.Dial(filepath.Join(h.dir, channelSocket))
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
