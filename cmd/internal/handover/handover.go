// Package handover is the protocol between a node's process and its successor in an upgrade.
//
//	successor                          predecessor
//	Hello, with its settings     ─►    checks them, and closes all but its proxy
//	                             ◄─    Socket, for each that it listens on
//	                             ◄─    State
//	starts, and sends Serving    ─►    stops the mesh's device
//	                             ◄─    Released
//	                             ◄─    Link, for each request that it passes on
//	                             ◄─    Carried, whenever its open requests change
//
// The predecessor closes the connection when it has no request left. A frame is a version byte, a
// length of four bytes and JSON, and may come with one file descriptor.
package handover

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"

	"rouse/gossip"
	"rouse/wakeup"
)

const (
	version     = 1
	headerBytes = 5
	maxBytes    = 64 << 20
	sendTimeout = 10 * time.Second
)

// Kind says what a Message is.
type Kind string

// The kinds of message, in the order in which they first come.
const (
	Hello    Kind = "hello"
	Socket   Kind = "socket"
	State    Kind = "state"
	Serving  Kind = "serving"
	Released Kind = "released"
	Link     Kind = "link"
	Carried  Kind = "carried"
)

// Message is one frame.
type Message struct {
	Kind Kind `json:"kind"`
	// Settings has, by flag, the settings that cannot change in an upgrade.
	Settings map[string]string `json:"settings,omitempty"`
	// Name is a Socket's name in its sockets.Set.
	Name     string                    `json:"name,omitempty"`
	Identity gossip.Identity           `json:"identity,omitzero"`
	Carried  map[string]wakeup.Carried `json:"carried,omitempty"`
	// File is a Socket's or a Link's. Whoever receives it closes it.
	File *os.File `json:"-"`
}

// Conn is one end of the connection. Several goroutines may send, and one receive.
type Conn struct {
	socket  *net.UnixConn
	sending sync.Mutex
}

// Pair returns two connected sockets: one to use, and one to give away and then close.
func Pair() (ours *net.UnixConn, theirs *os.File, err error) {
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	theirs = os.NewFile(uintptr(fds[1]), "handover")
	if ours, err = Adopt(os.NewFile(uintptr(fds[0]), "handover")); err != nil {
		theirs.Close()
		return nil, nil, err
	}
	return ours, theirs, nil
}

// Adopt returns the socket in a file from Pair, and closes the file.
func Adopt(file *os.File) (*net.UnixConn, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return nil, errors.Join(errors.New("the descriptor is not a Unix socket"), conn.Close())
	}
	return socket, nil
}

// NewConn speaks the protocol over a socket from Pair.
func NewConn(socket *net.UnixConn) *Conn { return &Conn{socket: socket} }

// Close ends the connection, and any wait on it.
func (c *Conn) Close() { c.socket.Close() }

// Send leaves the message's File open.
func (c *Conn) Send(m Message) error {
	body, err := json.Marshal(m)
	if err != nil {
		return err
	}
	var rights []byte
	if m.File != nil {
		rights = syscall.UnixRights(int(m.File.Fd()))
		defer runtime.KeepAlive(m.File)
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	if err := c.socket.SetWriteDeadline(time.Now().Add(sendTimeout)); err != nil {
		return err
	}
	header := binary.BigEndian.AppendUint32([]byte{version}, uint32(len(body)))
	if _, _, err := c.socket.WriteMsgUnix(header, rights, nil); err != nil {
		return err
	}
	_, err = c.socket.Write(body)
	return err
}

// Receive waits for the next message until a deadline, or with the zero time until the connection ends.
func (c *Conn) Receive(deadline time.Time) (m Message, err error) {
	if err := c.socket.SetReadDeadline(deadline); err != nil {
		return m, err
	}
	header := make([]byte, headerBytes)
	control := make([]byte, syscall.CmsgSpace(4))
	n, controlBytes, _, _, err := c.socket.ReadMsgUnix(header, control)
	if err != nil || n == 0 {
		return m, cmp.Or(err, io.EOF)
	}
	m.File = fileIn(control[:controlBytes])
	if err := c.readBody(header, n, &m); err != nil {
		m.File.Close()
		return Message{}, err
	}
	return m, nil
}

// readBody reads what follows the first bytes of a frame's header.
func (c *Conn) readBody(header []byte, read int, m *Message) error {
	if _, err := io.ReadFull(c.socket, header[read:]); err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(header[1:])
	if header[0] != version || size > maxBytes {
		return fmt.Errorf("the other process speaks version %d of the handover, and this one %d: restart the node instead", header[0], version)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(c.socket, body); err != nil {
		return err
	}
	return json.Unmarshal(body, m)
}

func fileIn(control []byte) *os.File {
	messages, err := syscall.ParseSocketControlMessage(control)
	if err != nil || len(messages) == 0 {
		return nil
	}
	fds, err := syscall.ParseUnixRights(&messages[0])
	if err != nil || len(fds) == 0 {
		return nil
	}
	return os.NewFile(uintptr(fds[0]), "handover")
}

// Expect is Receive for a message that must be of one kind.
func (c *Conn) Expect(kind Kind, deadline time.Time) (Message, error) {
	m, err := c.Receive(deadline)
	if err == nil && m.Kind != kind {
		m.File.Close()
		return Message{}, fmt.Errorf("the other process sent %q in place of %q", m.Kind, kind)
	}
	return m, err
}
