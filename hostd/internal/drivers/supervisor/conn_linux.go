package supervisor

import (
	"context"
	"encoding/json"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"rouse/internal/base/fdpoll"
)

const sendTimeout = 5 * time.Second

// controlConn is either end of a connection between a node and a supervisor. Each message is a
// single write, so any goroutine may send. Only one goroutine may receive.
type controlConn struct {
	conn    net.Conn
	decoder *json.Decoder
}

func newControlConn(conn net.Conn) *controlConn {
	return &controlConn{conn: conn, decoder: json.NewDecoder(conn)}
}

func (c *controlConn) close() { c.conn.Close() }

// peerClosed reports whether the other end has closed the connection.
func (c *controlConn) peerClosed() bool {
	raw, err := c.conn.(*net.UnixConn).SyscallConn()
	return err != nil || fdpoll.Socket(raw, unix.POLLRDHUP)
}

func (c *controlConn) sendCommand(message command) error {
	message.Version = version
	return send(c.conn, message)
}

func (c *controlConn) sendReport(message report) error {
	message.Version = version
	return send(c.conn, message)
}

func send[T command | report](conn net.Conn, message T) error {
	if err := conn.SetWriteDeadline(time.Now().Add(sendTimeout)); err != nil {
		return err
	}
	return json.NewEncoder(conn).Encode(message)
}

func (c *controlConn) receiveCommand() (message command, err error) {
	err = c.decoder.Decode(&message)
	return message, err
}

// receiveReport waits for the next report. If ctx ends first, the connection cannot be read again.
func (c *controlConn) receiveReport(ctx context.Context) (message report, err error) {
	stop := context.AfterFunc(ctx, func() { _ = c.conn.SetReadDeadline(time.Now()) })
	err = c.decoder.Decode(&message)
	if !stop() {
		err = ctx.Err()
	}
	return message, err
}
