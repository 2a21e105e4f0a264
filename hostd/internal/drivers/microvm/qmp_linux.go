package microvm

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"time"
)

// callTimeout bounds each call to a VMM.
const callTimeout = time.Minute

// qmpClient speaks QEMU's monitor protocol, one command at a time.
type qmpClient struct {
	conn    *net.UnixConn
	decoder *json.Decoder
	// migration is the status in the latest MIGRATION event.
	migration string
}

type arguments struct {
	URI          string       `json:"uri,omitempty"`
	FDName       string       `json:"fdname,omitempty"`
	Capabilities []capability `json:"capabilities,omitempty"`
	Filename     string       `json:"filename,omitempty"`
	Live         *bool        `json:"live,omitempty"`
}

type capability struct {
	Name  string `json:"capability"`
	State bool   `json:"state"`
}

// qmpError is an error that QEMU answered with.
type qmpError string

func (r qmpError) Error() string { return string(r) }

func newQMPClient(conn net.Conn) *qmpClient {
	return &qmpClient{conn: conn.(*net.UnixConn), decoder: json.NewDecoder(io.LimitReader(conn, 64<<20))}
}

func (m *qmpClient) open(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { m.conn.Close() })()
	if err := m.execute("qmp_capabilities", arguments{}); err != nil {
		return err
	}
	return m.execute("migrate-set-capabilities", arguments{Capabilities: []capability{{"x-ignore-shared", true}, {"events", true}}})
}

// execute sends a command, with file descriptors if any, and waits for its answer.
func (m *qmpClient) execute(command string, args arguments, files ...int) error {
	if err := m.exchange(command, args, files); err != nil {
		return fmt.Errorf("QEMU's %s: %w", command, err)
	}
	return nil
}

func (m *qmpClient) exchange(command string, args arguments, files []int) error {
	request, err := json.Marshal(struct {
		Execute   string    `json:"execute"`
		Arguments arguments `json:"arguments"`
	}{command, args})
	if err != nil {
		return err
	}
	var rights []byte
	if len(files) > 0 {
		rights = syscall.UnixRights(files...)
	}
	if err := m.conn.SetDeadline(time.Now().Add(callTimeout)); err != nil {
		return err
	}
	if _, _, err := m.conn.WriteMsgUnix(request, rights, nil); err != nil {
		return err
	}
	for {
		if answered, err := m.read(); answered || err != nil {
			return err
		}
	}
}

// read takes one message, and reports whether it answers a command.
func (m *qmpClient) read() (bool, error) {
	var message struct {
		Return json.RawMessage
		Error  *struct{ Desc string }
		Event  string
		Data   struct{ Status string }
	}
	if err := m.decoder.Decode(&message); err != nil {
		return false, err
	}
	if message.Event == "MIGRATION" {
		m.migration = message.Data.Status
	}
	if message.Error != nil {
		return true, qmpError(message.Error.Desc)
	}
	return message.Return != nil, nil
}

// save and load move the devices' state through a pipe. Newer releases of QEMU refuse a file's
// descriptor, and older ones have no other way to name a file.
func (m *qmpClient) save(state io.Writer) error {
	ours, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	return m.migrateThrough("migrate", ours, theirs, state, io.LimitReader(ours, maxState))
}

func (m *qmpClient) load(state io.Reader) error {
	theirs, ours, err := os.Pipe()
	if err != nil {
		return err
	}
	return m.migrateThrough("migrate-incoming", ours, theirs, ours, state)
}

func (m *qmpClient) migrateThrough(command string, ours, theirs *os.File, to io.Writer, from io.Reader) error {
	_ = ours.SetDeadline(time.Now().Add(callTimeout)) // it cannot fail on a pipe
	copied := make(chan error, 1)
	go func() {
		_, err := io.Copy(to, from)
		ours.Close()
		copied <- err
	}()
	err := m.execute("getfd", arguments{FDName: stateFile}, int(theirs.Fd()))
	theirs.Close()
	if err == nil {
		err = m.migrate(command)
	}
	if err != nil {
		ours.Close()
	}
	return cmp.Or(err, <-copied)
}

func (m *qmpClient) migrate(command string) error {
	m.migration = ""
	err := m.execute(command, arguments{URI: "fd:" + stateFile})
	for err == nil && m.migration != "completed" {
		if m.migration == "failed" {
			return fmt.Errorf("QEMU's %s failed", command)
		}
		_, err = m.read()
	}
	return err
}
