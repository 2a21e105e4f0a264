package supervisor

import (
	"encoding/json"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"rouse/internal/fdpoll"
)

const sendTimeout = 5 * time.Second

// link is one end of a connection between a daemon and a supervisor. Each
// message is one write, so any goroutine may send; one receives.
type link struct {
	conn    net.Conn
	decoder *json.Decoder
}

func newLink(conn net.Conn) *link { return &link{conn, json.NewDecoder(conn)} }

// linkFromFile closes file, and keeps a copy that no child inherits.
func linkFromFile(file *os.File) (*link, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return newLink(conn), nil
}

// hungUp reports whether the other end has closed.
func (l *link) hungUp() bool {
	raw, err := l.conn.(*net.UnixConn).SyscallConn()
	return err != nil || fdpoll.Socket(raw, unix.POLLRDHUP)
}

func (l *link) command(c command) error {
	c.Version = version
	return send(l.conn, c)
}

func (l *link) report(r report) error {
	r.Version = version
	return send(l.conn, r)
}

func send[T command | report](conn net.Conn, message T) error {
	if err := conn.SetWriteDeadline(time.Now().Add(sendTimeout)); err != nil {
		return err
	}
	return json.NewEncoder(conn).Encode(message)
}
