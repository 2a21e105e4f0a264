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
	// verbHold keeps the server running. A line with the State follows the reply whenever that changes.
	verbHold verb = "hold"
	// verbMount comes with a descriptor of /dev/fuse.
	verbMount verb = "mount"
	// verbRead has a delta after its reply.
	verbRead verb = "read"

	// The rest are for a mirrored volume. verbLead comes with both of a link's sockets, verbFollow
	// with the one for data, and verbGrant with the one for beats.
	verbAssume verb = "assume"
	verbLead   verb = "lead"
	verbFollow verb = "follow"
	verbGrant  verb = "grant"
	verbUnlink verb = "unlink"
	verbWake   verb = "wake"
	verbRest   verb = "rest"
	verbDrain  verb = "drain"
)

type request struct {
	Version int         `json:"version"`
	Verb    verb        `json:"verb"`
	Read    ReadRequest `json:"read,omitzero"`
	// Role has only the epoch for the verbs that come with sockets.
	Role Role `json:"role,omitzero"`
	// ForMachine and Timeout are for verbWake.
	ForMachine bool          `json:"for_machine,omitempty"`
	Timeout    time.Duration `json:"timeout,omitempty"`
}

type reply struct {
	Version int    `json:"version"`
	Error   string `json:"error,omitempty"`
	State   State  `json:"state,omitzero"`
}

// ErrNotRunning means that the volume has no server.
var ErrNotRunning = errors.New("the volume's server is not running")

// ask sends a request, and returns the server's state and a reader of what follows the reply.
func ask(conn *net.UnixConn, r request, descriptors ...int) (State, *bufio.Reader, error) {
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
		return State{}, nil, fmt.Errorf("%w: %w", ErrNotRunning, err)
	}
	var answer reply
	if err := json.Unmarshal(line, &answer); err != nil {
		return State{}, nil, err
	}
	if answer.Error != "" {
		return answer.State, nil, errors.New(answer.Error)
	}
	return answer.State, rest, conn.SetDeadline(time.Time{})
}

// descriptorsOf has how many descriptors come with a verb.
var descriptorsOf = map[verb]int{verbMount: 1, verbLead: 2, verbFollow: 1, verbGrant: 1}

// receive returns a request with its descriptors, even after an error. A request is one small write, and so arrives whole.
func receive(conn *net.UnixConn) (r request, descriptors []int, err error) {
	line := make([]byte, 4096)
	control := make([]byte, syscall.CmsgSpace(2*4))
	_ = conn.SetReadDeadline(time.Now().Add(replyTimeout)) // if this fails, so does the read
	n, controlBytes, _, _, err := conn.ReadMsgUnix(line, control)
	if err != nil {
		return r, nil, err
	}
	if messages, _ := syscall.ParseSocketControlMessage(control[:controlBytes]); len(messages) == 1 {
		descriptors, _ = syscall.ParseUnixRights(&messages[0]) // their count is checked below
	}
	if err := json.Unmarshal(line[:n], &r); err != nil {
		return r, descriptors, err
	}
	if r.Version != protocolVersion {
		return r, descriptors, fmt.Errorf("the volume's server speaks version %d, not %d: restart its machine", protocolVersion, r.Version)
	}
	if len(descriptors) != descriptorsOf[r.Verb] {
		return r, descriptors, fmt.Errorf("%q came with %d descriptors", r.Verb, len(descriptors))
	}
	return r, descriptors, conn.SetReadDeadline(time.Time{})
}

// answer ignores a client that has left, which the next read or write shows.
func answer(conn net.Conn, state State, err error) {
	r := reply{Version: protocolVersion, State: state}
	if err != nil {
		r.Error = err.Error()
	}
	_ = json.NewEncoder(conn).Encode(r)
}
