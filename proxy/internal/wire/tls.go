package wire

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"slices"
	"time"
)

// beneathTLS is the socket as crypto/tls sees it. A write that times out ruins a TLS
// connection, so the deadlines that only make a Conn look at its watchdog fire here.
type beneathTLS struct {
	net.Conn
	watched *Conn // nil during the handshake, and after Release
}

func (b *beneathTLS) Read(p []byte) (int, error) {
	if b.watched == nil {
		return b.Conn.Read(p)
	}
	return b.watched.plain.Read(p)
}

func (b *beneathTLS) Write(p []byte) (int, error) {
	if b.watched == nil {
		return b.Conn.Write(p)
	}
	if err := b.watched.sendPlain(p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// AcceptTLS is the server's side of a handshake. Nothing may be buffered.
func (c *Conn) AcceptTLS(ctx context.Context, config *tls.Config, deadline time.Time) (tls.ConnectionState, error) {
	c.beneath = &beneathTLS{Conn: c.socket}
	secure := tls.Server(c.beneath, config)
	err := c.socket.SetDeadline(deadline)
	if err == nil {
		err = secure.HandshakeContext(ctx)
	}
	if c.readArmed, c.writeArmed = 0, 0; err != nil {
		return tls.ConnectionState{}, err
	}
	c.secure, c.input, c.beneath.watched = secure, secure, c
	return secure.ConnectionState(), nil
}

// Release hands the connection, with what is buffered, to code that sets its own
// deadlines. Only Close and Reset may be used afterwards.
func (c *Conn) Release() net.Conn {
	plain := c.socket
	if c.secure != nil {
		plain, c.beneath.watched = c.secure, nil
	}
	_ = c.socket.SetDeadline(time.Time{}) // if it is closed, the first read says so
	return &released{plain, io.MultiReader(bytes.NewReader(slices.Clone(c.Buffered())), plain)}
}

type released struct {
	net.Conn
	input io.Reader
}

func (r *released) Read(p []byte) (int, error) { return r.input.Read(p) }
