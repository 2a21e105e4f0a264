package socket

import (
	"context"
	"crypto/tls"
	"net"
	"sync"
	"time"
)

// gatherSize is how much ciphertext goes in one write.
const gatherSize = 144 << 10

var gatherBuffers = sync.Pool{New: func() any { return new([gatherSize]byte) }}

// recordLayer is the socket as crypto/tls sees it. A write that times out ruins a TLS
// connection, so the deadlines that only make a Conn look at its IdleTimer fire here.
type recordLayer struct {
	net.Conn
	owner *Conn
	// established is set once the handshake, which has a deadline of its own, is over.
	established bool

	// mu guards gathered and the owner's sending: crypto/tls also writes from within a read.
	mu sync.Mutex
	// gathered, unless it is nil, collects records, since crypto/tls would send each by itself.
	gathered []byte
}

func (r *recordLayer) Read(p []byte) (int, error) { return r.owner.plain.Read(p) }

func (r *recordLayer) Write(p []byte) (int, error) {
	if !r.established {
		return r.owner.plain.Write(p)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.gathered == nil {
		return len(p), r.owner.sendPlain(p)
	}
	var err error
	if len(r.gathered)+len(p) > cap(r.gathered) {
		err = r.owner.sendPlain(r.gathered)
		r.gathered = r.gathered[:0]
	}
	r.gathered = append(r.gathered, p...)
	return len(p), err
}

// gather has records collected in buffer, or with nil sent at once. It sends those collected so far.
func (r *recordLayer) gather(buffer []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	gathered := r.gathered
	r.gathered = buffer
	return r.owner.sendPlain(gathered)
}

// sendSecure sends all of p's records in as few writes as it can.
func (c *Conn) sendSecure(p []byte) error {
	const firstRecord = 1100 // crypto/tls begins a connection with records that fit a packet
	if len(p) <= firstRecord {
		_, err := c.secure.Write(p)
		return err
	}
	buffer := gatherBuffers.Get().(*[gatherSize]byte)
	defer gatherBuffers.Put(buffer)
	_ = c.records.gather(buffer[:0]) // it has nothing to send
	_, err := c.secure.Write(p)
	last := c.records.gather(nil)
	if err == nil {
		return last
	}
	return err
}

// AcceptTLS is the server's side of a handshake, and returns the protocol that ALPN has chosen.
// Nothing may be buffered.
func (c *Conn) AcceptTLS(ctx context.Context, config *tls.Config, deadline time.Time) (protocol string, err error) {
	records := &recordLayer{Conn: c.socket, owner: c}
	secure := tls.Server(records, config)
	err = c.socket.SetDeadline(deadline)
	if err == nil {
		err = secure.HandshakeContext(ctx)
	}
	c.readArmed = 0
	c.writeArmed = 0
	if err != nil {
		return "", err
	}
	records.established = true
	c.secure = secure
	c.input = secure
	c.records = records
	return secure.ConnectionState().NegotiatedProtocol, nil
}

// Secure reports whether the connection has TLS.
func (c *Conn) Secure() bool { return c.secure != nil }
