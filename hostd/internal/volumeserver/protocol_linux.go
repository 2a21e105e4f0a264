package volumeserver

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"
)

// A connection carries one request and its reply, each a line of JSON. The server runs for at least
// as long as the connection is open.
const protocolVersion = 1

// replyTimeout outlasts a server's wait for the volume's lock, and for an earlier mount to end.
const replyTimeout = 40 * time.Second

type verb string

const (
	// verbHold only keeps the server running.
	verbHold verb = "hold"
	// verbMount comes with a descriptor of /dev/fuse.
	verbMount verb = "mount"
	// verbRead has a delta after its reply.
	verbRead verb = "read"
)

type request struct {
	Version int         `json:"version"`
	Verb    verb        `json:"verb"`
	Read    ReadRequest `json:"read,omitzero"`
}

type reply struct {
	Version int    `json:"version"`
	Error   string `json:"error,omitempty"`
}

// ErrNotRunning means that the volume has no server.
var ErrNotRunning = errors.New("the volume's server is not running")

// ask sends a request, and returns a reader of what follows the reply.
func ask(conn *net.UnixConn, r request, descriptors ...int) (*bufio.Reader, error) {
	r.Version = protocolVersion
	line, _ := json.Marshal(r) // this type always encodes
	var rights []byte
	if len(descriptors) > 0 {
		rights = syscall.UnixRights(descriptors...)
	}
	_ = conn.SetDeadline(time.Now().Add(replyTimeout)) // if this fails, so does the read
	_, _, _ = conn.WriteMsgUnix(append(line, '\n'), rights, nil)
	rest := bufio.NewReader(conn)
	line, err := rest.ReadSlice('\n')
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotRunning, err)
	}
	var answer reply
	if err := json.Unmarshal(line, &answer); err != nil {
		return nil, err
	}
	if answer.Error != "" {
		return nil, errors.New(answer.Error)
	}
	return rest, conn.SetDeadline(time.Time{})
}

// receive returns a request with its descriptor, or -1. A request is one small write, and so arrives whole.
func receive(conn *net.UnixConn) (r request, descriptor int, err error) {
	line := make([]byte, 4096)
	control := make([]byte, syscall.CmsgSpace(4))
	_ = conn.SetReadDeadline(time.Now().Add(replyTimeout)) // if this fails, so does the read
	n, controlBytes, _, _, err := conn.ReadMsgUnix(line, control)
	if err != nil {
		return r, -1, err
	}
	descriptor = -1
	if messages, _ := syscall.ParseSocketControlMessage(control[:controlBytes]); len(messages) == 1 {
		if descriptors, _ := syscall.ParseUnixRights(&messages[0]); len(descriptors) == 1 {
			descriptor = descriptors[0]
		}
	}
	if err := json.Unmarshal(line[:n], &r); err != nil {
		return r, descriptor, err
	}
	if r.Version != protocolVersion {
		return r, descriptor, fmt.Errorf("the volume's server speaks version %d, not %d: restart its machine", protocolVersion, r.Version)
	}
	return r, descriptor, conn.SetReadDeadline(time.Time{})
}

// answer ignores a client that has left, which the next read or write shows.
func answer(conn net.Conn, err error) {
	r := reply{Version: protocolVersion}
	if err != nil {
		r.Error = err.Error()
	}
	_ = json.NewEncoder(conn).Encode(r)
}
