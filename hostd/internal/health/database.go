package health

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"rouse/internal/model/machine"
)

const (
	// guessedSilence is how long a server may stay silent before it is taken to speak another
	// protocol than the one that is usual at its port.
	guessedSilence = 2 * time.Second
	// maxAnswerBytes is more than any answer that says "not yet".
	maxAnswerBytes = 1024
)

// probeDatabase asks a server in its own protocol whether it takes queries. It needs no login,
// since a server says that it is starting before it asks for one. A server that answers in
// another protocol passes, as it would a check that only connects.
func probeDatabase(conn net.Conn, check Check) error {
	guessed := check.Check.Database() == ""
	if guessed {
		_ = conn.SetDeadline(time.Now().Add(min(guessedSilence, check.Timeout.Std()/2))) // if this fails, so does the read
	}
	var err error
	switch check.Database {
	case machine.Postgres:
		err = askPostgres(conn)
	case machine.Redis:
		err = askRedis(conn)
	case machine.MySQL:
		err = askMySQL(conn)
	}
	timedOut := errors.Is(err, net.ErrClosed) || errors.Is(err, os.ErrDeadlineExceeded)
	switch {
	case errors.Is(err, errStarting):
		return fmt.Errorf("%s on port %d says that it is not ready for queries", check.Database, check.Port)
	case timedOut && !guessed:
		return silenceError{fmt.Errorf("%s on port %d gave no answer within %s", check.Database, check.Port, check.Timeout)}
	}
	return nil
}

var errStarting = errors.New("the database is starting")

// askPostgres sends a StartupMessage. Only the error 57P03, cannot_connect_now, means "not yet".
func askPostgres(conn net.Conn) error {
	const parameters = "\x00\x03\x00\x00user\x00postgres\x00application_name\x00rouse-check\x00\x00"
	startup := append(binary.BigEndian.AppendUint32(nil, uint32(4+len(parameters))), parameters...)
	if _, err := conn.Write(startup); err != nil {
		return err
	}
	var header [5]byte
	if _, err := io.ReadFull(conn, header[:1]); err != nil || header[0] != 'E' && header[0] != 'R' {
		return err
	}
	if _, err := io.ReadFull(conn, header[1:]); err != nil {
		return err
	}
	length := binary.BigEndian.Uint32(header[1:])
	if length < 4 || length > maxAnswerBytes {
		return nil
	}
	body := make([]byte, length-4)
	if _, err := io.ReadFull(conn, body); err != nil {
		return err
	}
	if header[0] == 'E' && bytes.Contains(body, []byte("C57P03\x00")) {
		return errStarting
	}
	if loggedIn := header[0] == 'R' && bytes.Equal(body, []byte{0, 0, 0, 0}); loggedIn {
		// A Terminate, and reading to the end, keep a broken connection out of the server's log.
		_, _ = conn.Write([]byte("X\x00\x00\x00\x04"))
		_, _ = io.CopyN(io.Discard, conn, maxResponseBytes)
	}
	return nil
}

// askRedis sends a PING. A server with a password answers NOAUTH even while it loads, and so passes.
func askRedis(conn net.Conn) error {
	if _, err := io.WriteString(conn, "PING\r\n"); err != nil {
		return err
	}
	answer := make([]byte, maxAnswerBytes)
	n, err := conn.Read(answer)
	if bytes.HasPrefix(answer[:n], []byte("-LOADING")) {
		return errStarting
	}
	return err
}

// askMySQL waits for the greeting, which a server sends only once it takes queries.
func askMySQL(conn net.Conn) error {
	_, err := conn.Read(make([]byte, maxAnswerBytes))
	return err
}
