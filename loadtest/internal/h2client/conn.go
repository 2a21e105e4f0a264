// Package h2client is an HTTP/2 client over TLS that costs little CPU, so that a load test
// can keep a proxy busy from a core that it shares with the app.
//
// A Conn starts no goroutine and is for one goroutine's use. It gathers the frames that it has
// to send, and writes them at once when it has nothing left to read. It never sends a request
// again: a reset stream and a GOAWAY are errors, after which the Conn can only be closed.
package h2client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// Window is the receive window of a connection and of each stream. It is larger than a
// browser's, so that a distant download shows the server's limits rather than the client's.
const Window = 32 << 20

// The protocol's initial values. Like a browser, the client keeps to that frame size.
const (
	initialWindow    = 65535
	frameSize        = 16 << 10
	initialTableSize = 4096
)

// Dialer makes connections to one server.
type Dialer struct {
	Addr string
	// TLS has the ServerName, which is also the authority of every request.
	TLS *tls.Config
	// ReadBuffer is the most that one read takes from the socket. Zero means 4 KiB.
	ReadBuffer int
}

// Conn is one connection.
type Conn struct {
	socket          net.Conn
	tls             *tls.Conn
	stopWatchingCtx func() bool
	authority       string

	framer *http2.Framer
	// unsent has the frames for the next write.
	unsent  bytes.Buffer
	encoder *hpack.Encoder
	// block is the encoder's output, and chunk has a DATA frame's payload.
	block bytes.Buffer
	chunk []byte

	decoder *hpack.Decoder
	// decoding is the stream whose header block is being read.
	decoding *Stream

	streams map[uint32]*Stream
	nextID  uint32
	// sendWindow is the connection's, and streamWindow is what a new stream starts with.
	sendWindow, streamWindow int
	// unacknowledged counts the bytes received since the connection's last WINDOW_UPDATE.
	unacknowledged          int
	hasSettings, awaitsPong bool
}

// Dial returns once the server has sent its settings. The connection fails at deadline,
// or when ctx ends.
func (d Dialer) Dial(ctx context.Context, deadline time.Time) (*Conn, error) {
	socket, err := (&net.Dialer{Deadline: deadline, KeepAlive: -1}).DialContext(ctx, "tcp", d.Addr)
	if err != nil {
		return nil, err
	}
	c := &Conn{
		socket:       socket,
		authority:    d.TLS.ServerName,
		streams:      map[uint32]*Stream{},
		nextID:       1,
		sendWindow:   initialWindow,
		streamWindow: initialWindow,
	}
	c.stopWatchingCtx = context.AfterFunc(ctx, func() { socket.Close() })
	config := d.TLS.Clone()
	config.NextProtos = []string{http2.NextProtoTLS}
	reader := bufio.NewReaderSize(flushingReader{c}, cmp.Or(d.ReadBuffer, 4<<10))
	c.tls = tls.Client(bufferedSocket{socket, reader}, config)
	c.framer = http2.NewFramer(&c.unsent, c.tls)
	c.framer.SetReuseFrames()
	c.framer.SetMaxReadFrameSize(frameSize)
	c.encoder = hpack.NewEncoder(&c.block)
	c.decoder = hpack.NewDecoder(initialTableSize, func(field hpack.HeaderField) { c.decoding.noteField(field) })
	if err := c.handshake(deadline); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Conn) handshake(deadline time.Time) error {
	if err := c.socket.SetDeadline(deadline); err != nil {
		return err
	}
	if err := c.tls.Handshake(); err != nil {
		return err
	}
	if protocol := c.tls.ConnectionState().NegotiatedProtocol; protocol != http2.NextProtoTLS {
		return fmt.Errorf("the server chose the protocol %q instead of h2", protocol)
	}
	c.unsent.WriteString(http2.ClientPreface)
	err := errors.Join(
		c.framer.WriteSettings(http2.Setting{
			ID:  http2.SettingEnablePush,
			Val: 0,
		}, http2.Setting{ID: http2.SettingInitialWindowSize, Val: Window}),
		c.framer.WriteWindowUpdate(0, Window-initialWindow))
	for err == nil && !c.hasSettings {
		_, err = c.readFrame()
	}
	return err
}

// Ping shows that the server still serves the connection, which must have no open stream.
func (c *Conn) Ping() error {
	c.awaitsPong = true
	err := c.framer.WritePing(false, [8]byte{})
	for err == nil && c.awaitsPong {
		_, err = c.readFrame()
	}
	return err
}

// Close resets the connection, so that its port is free at once and not left in TIME_WAIT.
func (c *Conn) Close() {
	c.stopWatchingCtx()
	_ = c.socket.(*net.TCPConn).SetLinger(0) // it fails if ctx has closed the socket
	c.socket.Close()
}

func (c *Conn) flush() error {
	if c.unsent.Len() == 0 {
		return nil
	}
	_, err := c.tls.Write(c.unsent.Bytes())
	c.unsent.Reset()
	return err
}

// flushingReader sends the gathered frames before each read from the socket. It lies beneath
// TLS, because only there is it known that every record of the last read has been handled.
type flushingReader struct{ conn *Conn }

func (r flushingReader) Read(p []byte) (int, error) {
	if err := r.conn.flush(); err != nil {
		return 0, err
	}
	return r.conn.socket.Read(p)
}

type bufferedSocket struct {
	net.Conn
	reader *bufio.Reader
}

func (s bufferedSocket) Read(p []byte) (int, error) { return s.reader.Read(p) }
