package http2

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"rouse/internal/base/tasks"
	. "rouse/internal/lab/testenv"
	"rouse/proxy/internal/http1"
	"rouse/proxy/internal/message"
	"rouse/proxy/internal/socket"
)

// script is a socket that gives its input in two parts. It calls between before the second.
type script struct {
	net.Conn
	first, second *bytes.Reader
	between       func()
	output        io.Writer
}

func newScript(first, second []byte, between func(), output io.Writer) *socket.Conn {
	return socket.NewConn(&script{first: bytes.NewReader(first), second: bytes.NewReader(second), between: between, output: output})
}

func (s *script) Read(p []byte) (int, error) {
	if s.first.Len() > 0 {
		return s.first.Read(p)
	}
	s.between()
	return s.second.Read(p)
}

func (s *script) Write(p []byte) (int, error)    { return s.output.Write(p) }
func (*script) Close() error                     { return nil }
func (*script) SetReadDeadline(time.Time) error  { return nil }
func (*script) SetWriteDeadline(time.Time) error { return nil }

// encodeBlock takes names and values in turn.
func encodeBlock(fields ...string) []byte {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for i := 0; i+1 < len(fields); i += 2 {
		_ = encoder.WriteField(hpack.HeaderField{Name: fields[i], Value: fields[i+1]})
	}
	return block.Bytes()
}

func encodeFrames(write func(*http2.Framer)) []byte {
	var frames bytes.Buffer
	write(http2.NewFramer(&frames, nil))
	return frames.Bytes()
}

var emptySettings = encodeFrames(func(f *http2.Framer) { _ = f.WriteSettings() })

// seedFrames returns a stream of each kind of frame, whose head is block.
func seedFrames(block []byte) []byte {
	return encodeFrames(func(f *http2.Framer) {
		_ = f.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block[:2]})
		_ = f.WriteContinuation(1, true, block[2:])
		_ = f.WriteDataPadded(1, false, []byte("body"), []byte{0})
		_ = f.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1}, http2.Setting{ID: http2.SettingHeaderTableSize})
		_ = f.WriteWindowUpdate(1, 10)
		_ = f.WritePing(false, [8]byte{})
		_ = f.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: encodeBlock("sum", "1"), EndHeaders: true, EndStream: true})
		_ = f.WriteHeaders(http2.HeadersFrameParam{StreamID: 3, BlockFragment: block, EndHeaders: true})
		_ = f.WriteRSTStream(3, http2.ErrCodeRefusedStream)
		_ = f.WriteGoAway(1, http2.ErrCodeNo, nil)
	})
}

// Whatever a client sends, the server ends with its input, gives its memory back, and sends only valid frames.
func FuzzServer(f *testing.F) {
	f.Add(seedFrames(encodeBlock(":method", "POST", ":scheme", "https", ":authority", "a", ":path", "/", "content-length", "4")))
	f.Fuzz(func(t *testing.T, frames []byte) {
		var output bytes.Buffer
		memory := message.NewMemoryBudget(1 << 20)
		opts := serverOptions(func(s *Stream, req *message.Request) {
			s.SetMemoryBudget(memory)
			echo(s, req)
		})
		_ = NewServer(opts, newScript(append([]byte(http2.ClientPreface), emptySettings...), frames, func() {}, &output)).Serve()
		Equal(t, "memory in use", memory.Used(), 0)
		framer := http2.NewFramer(nil, &output)
		framer.ReadMetaHeaders = hpack.NewDecoder(tableSize, nil)
		for output.Len() > 0 {
			_, err := framer.ReadFrame()
			Check(t, err)
		}
	})
}

// Whatever an app sends, each stream ends, and a sized body that ends well has its size.
func FuzzClient(f *testing.F) {
	f.Add(seedFrames(encodeBlock(":status", "200", "content-length", "4")))
	f.Add(seedFrames(encodeBlock(":status", "103", "link", "</a>")))
	f.Fuzz(func(t *testing.T, frames []byte) {
		owner, ctx := tasks.NewGroup()
		defer owner.Close()
		asked := make(chan struct{})
		client, err := Connect(ctx, owner, Options{}, newScript(emptySettings, frames, func() { <-asked }, io.Discard))
		Check(t, err)
		streams := []*Stream{ask(t, client, "/"), ask(t, client, "/")}
		close(asked)
		for _, s := range streams {
			if text, err := answer(s); err == nil && s.resp.Length != message.Unsized && s.resp.Length != int64(len(text)) {
				t.Errorf("a body of %d bytes passed for one of %d", len(text), s.resp.Length)
			}
		}
	})
}

// A request that is decoded is the same one request when it has gone on as HTTP/1.1, or is refused there.
func FuzzRequestsStayThemselvesAsHTTP1(f *testing.F) {
	f.Add("GET", "/sale-50%", "app.test", "cookie\na=1\naccept\n*/*\ncookie\nb=2", true)
	f.Add("POST", "/", "", "host\napp.test:80\ncontent-length\n7\ntrailer\nsum", false)
	f.Add("GET /x", "http://other/", "a", "transfer-encoding\nchunked", false)
	f.Fuzz(func(t *testing.T, method, path, authority, fields string, ended bool) {
		block := encodeBlock(append([]string{":method", method, ":scheme", "https", ":authority", authority, ":path", path}, strings.Split(fields, "\n")...)...)
		var req message.Request
		if newHPACK().DecodeRequest(block, &req, ended) != nil || method == "CONNECT" {
			return
		}
		if !ended {
			req.Body = newStream()
		}
		var text bytes.Buffer
		app := http1.NewClient(newScript(nil, nil, func() {}, &text))
		app.WriteRequest(&req)
		Check(t, app.Flush())

		conn := newScript(text.Bytes(), nil, func() {}, io.Discard)
		timer := &socket.IdleTimer{}
		timer.Start(time.Hour)
		conn.SetWatch(socket.Watch{Timer: timer})
		Check(t, http1.AwaitRequest(conn, time.Hour))
		got, err := http1.NewServer(conn, nil).ReadRequest(time.Hour)
		if err == nil {
			Equal(t, "the request", fmt.Sprintf("%s %s %s %d, and then %q", got.Method, got.Target, got.Host, got.Length, conn.Buffered()),
				fmt.Sprintf("%s %s %s %d, and then %q", method, path, req.Host, req.Length, ""))
		}
	})
}

// Each line is a response's fields, with spaces between names and values, or a new size for the table.
// After an empty line the connection is idle.
func FuzzResponsesAreDecodedAsTheyWereEncoded(f *testing.F) {
	f.Add("a 1 b 2\na 1 b 2\n\nb 2 a 1\na 1 b 2\na 1 b 2\na 1 c 3 b 2\na 1 b 2\n0\na 1 b 2\na 1 b 2\n40\na 1 b 2\na 1\na 1\nb 2\na 1")
	f.Fuzz(func(t *testing.T, lines string) {
		codec := newHPACK()
		decoder := hpack.NewDecoder(tableSize, nil)
		resized := false // the decoder takes only one new size before a block
		for line := range strings.Lines(strings.ToLower(strings.ToValidUTF8(lines, ""))) {
			if size := message.Decimal([]byte(strings.TrimSpace(line))); size >= 0 && !resized {
				codec.SetTableSize(uint32(size))
				resized = true
				continue
			}
			if line == "\n" {
				codec.Trim()
				continue
			}
			resized = false
			resp := message.Response{Status: 200}
			want := []hpack.HeaderField{{Name: ":status", Value: "200"}}
			for words := strings.Fields(line); len(words) >= 2; words = words[2:] {
				resp.Fields = append(resp.Fields, message.Field{Name: []byte(words[0]), Value: []byte(words[1])})
				want = append(want, hpack.HeaderField{Name: words[0], Value: words[1]})
			}
			got, err := decoder.DecodeFull(codec.AppendResponse(nil, &resp))
			Check(t, err)
			Same(t, "the fields", got, want)
		}
	})
}
