package http1

import (
	"bufio"
	"bytes"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"pgregory.net/rapid"

	"rouse/proxy/internal/message"
	"rouse/proxy/internal/socket"
)

// script is a socket that yields its input in the given pieces.
type script struct {
	net.Conn
	pieces  [][]byte
	written bytes.Buffer
}

func (s *script) Read(p []byte) (int, error) {
	for len(s.pieces) > 0 && len(s.pieces[0]) == 0 {
		s.pieces = s.pieces[1:]
	}
	if len(s.pieces) == 0 {
		return 0, io.EOF
	}
	n := copy(p, s.pieces[0])
	s.pieces[0] = s.pieces[0][n:]
	return n, nil
}

func (s *script) Write(p []byte) (int, error)    { return s.written.Write(p) }
func (*script) SetReadDeadline(time.Time) error  { return nil }
func (*script) SetWriteDeadline(time.Time) error { return nil }

func scripted(pieces ...[]byte) (*socket.Conn, *script) {
	plain := &script{pieces: pieces}
	timer := &socket.IdleTimer{}
	timer.Start(time.Hour)
	c := socket.NewConn(plain)
	c.SetWatch(socket.Watch{Timer: timer})
	return c, plain
}

func newScriptedServer(pieces ...[]byte) *Server {
	conn, _ := scripted(pieces...)
	return NewServer(conn, func() bool { return false })
}

// relay reads a request, and returns it as it would be sent on.
func relay(from *Server) ([]byte, error) {
	if err := AwaitRequest(from.conn, time.Hour); err != nil {
		return nil, err
	}
	req, err := from.ReadRequest(time.Hour)
	if err != nil {
		return nil, err
	}
	conn, plain := scripted()
	to := NewClient(conn)
	to.WriteRequest(req)
	if req.Body != nil {
		err = message.Copy(to, req.Body, func(message.Field) bool { return true })
	}
	return plain.written.Bytes(), err
}

func TestChunkedBodiesSurviveAnySplitting(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		_ = seed.Set("1")
	}
	rapid.Check(t, func(t *rapid.T) {
		text := []byte("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n")
		body := []byte{}
		for i, size := range rapid.SliceOfN(rapid.OneOf(rapid.IntRange(1, 20), rapid.IntRange(4000, 80_000)), 0, 5).Draw(t, "chunks") {
			chunk := bytes.Repeat([]byte{'0', '\r', '\n', byte(i)}, size)[:size]
			text = fmt.Appendf(text, "%X;n=%d\r\n%s\r\n", size, i, chunk)
			body = append(body, chunk...)
		}
		text = append(text, "0\r\nSum: 1\r\n\r\n"...)
		rest := append(bytes.Clone(text), text...)
		pieces := [][]byte{}
		for _, size := range rapid.SliceOf(rapid.OneOf(rapid.IntRange(1, 9), rapid.IntRange(1, 70_000))).Draw(t, "reads") {
			size = min(size, len(rest))
			pieces = append(pieces, rest[:size])
			rest = rest[size:]
		}
		from := newScriptedServer(append(pieces, rest)...)
		for range 2 {
			relayed, err := relay(from)
			if err != nil {
				t.Fatal(err)
			}
			if !from.Next() {
				t.Fatal("the connection takes no other request")
			}
			req, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(relayed)))
			if err != nil {
				t.Fatal(err)
			}
			if got, err := io.ReadAll(req.Body); err != nil || !bytes.Equal(got, body) || req.Trailer.Get("Sum") != "1" {
				t.Fatalf("got %d bytes, trailers %v and %v; want %d bytes and Sum", len(got), req.Trailer, err, len(body))
			}
		}
	})
}

// If another parser accepts what we send on, it must end it where we did.
func FuzzRelayedRequestsEndWhereWeEndThem(f *testing.F) {
	f.Add([]byte("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhiGET"))
	f.Add([]byte("POST http://a HTTP/1.1\r\nHost: a\r\nConnection: x\r\nTransfer-Encoding: chunked\r\n\r\n2;a\r\nhi\r\n0\r\nA: b\r\n\r\n"))
	f.Fuzz(func(t *testing.T, input []byte) {
		from := newScriptedServer(input)
		relayed, err := relay(from)
		if err != nil {
			return
		}
		reader := bufio.NewReaderSize(bytes.NewReader(relayed), 2*message.MaxHead)
		req, err := http.ReadRequest(reader)
		if err != nil {
			return
		}
		_, err = io.Copy(io.Discard, req.Body)
		if extra, _ := io.ReadAll(reader); err != nil || len(extra) > 0 {
			t.Errorf("net/http read %q with %v, and left %q", relayed, err, extra)
		}
	})
}
