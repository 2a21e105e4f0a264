package http1

import (
	"rouse/proxy/internal/message"
	"rouse/proxy/internal/socket"
)

// tunnel is a connection as bytes with no framing.
type tunnel struct {
	body
	socket *socket.Conn
}

// NewTunnel returns the rest of a connection, from its first unread byte.
func NewTunnel(conn *socket.Conn) message.Tunnel {
	t := &tunnel{socket: conn}
	t.begin(conn, untilClose)
	return t
}

func (t *tunnel) Write(piece []byte) error { return t.socket.Write(piece) }
func (t *tunnel) Flush() error             { return t.socket.Flush() }
func (t *tunnel) Close()                   { t.socket.Close() }
func (t *tunnel) Abort()                   { t.socket.Abort() }

func (t *tunnel) End([]message.Field) error {
	err := t.socket.Flush()
	if err == nil {
		t.socket.CloseWrite()
	}
	return err
}
