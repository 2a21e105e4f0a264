package proxy

import (
	"bytes"
	"crypto/sha256"
	"io"
	"math/rand/v2"
	"net/http"
	"testing"

	. "rouse/internal/lab/testenv"
)

// The app sends each piece only when the client has the one before, so any
// buffering would deadlock.
func TestResponsesAreNotBuffered(t *testing.T) {
	for name, c := range map[string]struct{ head, seenHead, piece, seenPiece, end string }{
		"events":  {"Content-Type: text/event-stream\nTransfer-Encoding: chunked\n\n", "", "3\ndat\n", "", ""},
		"charset": {"Content-Type: text/event-stream; charset=utf-8\nTransfer-Encoding: chunked\n\n", "", "3\ndat\n", "", ""},
		"HTML":    {"Content-Type: text/html\nTransfer-Encoding: chunked\n\n", "", "3\n<p>\n", "", ""},
		"sized":   {"Content-Length: 9\n\n", "", "abc", "", ""},
		"unsized": {"\n", "Transfer-Encoding: chunked\n\n", "abc", "3\nabc\n", "0\n\n"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			if c.seenHead == "" {
				c.seenHead = c.head
				c.seenPiece = c.piece
			}
			client := f.visit(get)
			app := f.accept().skipHead().send("HTTP/1.1 200 OK\n" + c.head)
			client.expect("HTTP/1.1 200 OK\n" + c.seenHead)
			for range 3 {
				app.send(c.piece)
				client.expect(c.seenPiece)
			}
			app.conn.Close()
			client.expect(c.end)
		})
	}
}

func TestBodiesFlowBothWaysAtOnce(t *testing.T) {
	f := newFixture(t)
	client := f.visit("POST / HTTP/1.1\nHost: app.test\nContent-Length: 3\n\n")
	app := f.accept().skipHead().send("HTTP/1.1 200 OK\nContent-Length: 2\n\n")
	client.skipHead()
	for _, letter := range []string{"a", "b"} {
		client.send(letter)
		app.expect(letter).send(letter)
		client.expect(letter)
	}
	client.send("c" + get) // the response is whole, and the upload goes on
	app.expect("c")
}

func TestExpectContinueIsTheAppsToAnswer(t *testing.T) {
	const request = "PUT / HTTP/1.1\nHost: app.test\nExpect: 100-continue\nContent-Length: 2\n\n"
	f := newFixture(t)
	client := f.visit(request)
	app := f.accept()
	Contains(t, app.head(), "Expect: 100-continue")
	app.send("HTTP/1.1 100 Continue\n\n")
	client.expect("HTTP/1.1 100 Continue\n\n").send("hi")
	app.expect("hi").send("HTTP/1.1 200 OK\nConnection: close\nContent-Length: 2\n\nok")
	client.expect(ok).send(request)

	f.accept().skipHead().send("HTTP/1.1 401 Unauthorized\nContent-Length: 0\n\n")
	client.expect("HTTP/1.1 401 Unauthorized\nContent-Length: 0\nConnection: close\n\n").expectEnd()
}

func TestAnEarlyRefusalReachesAClientThatIsStillSending(t *testing.T) {
	f := newFixture(t)
	client := f.visit("POST / HTTP/1.1\nHost: app.test\nContent-Length: 1000000000\n\n")
	go func() { _, _ = io.CopyN(client.conn, rand.NewChaCha8([32]byte{}), 100<<20) }()
	app := f.accept().skipHead().send("HTTP/1.1 413 Too Large\nContent-Length: 2\n\nno")
	client.expect("HTTP/1.1 413 Too Large\nContent-Length: 2\nConnection: close\n\nno")
	app.conn.Close()
}

func TestACutShortBodyIsNotPassedOffAsWhole(t *testing.T) {
	t.Run("response", func(t *testing.T) {
		f := newFixture(t)
		client := f.visit(get)
		f.accept().skipHead().send(chunked + "2\nok\n").conn.Close()
		client.expect(chunked + "2\nok\n").expectEnd()
	})
	t.Run("response to HTTP/1.0", func(t *testing.T) {
		f := newFixture(t)
		client := f.visit("GET / HTTP/1.0\nHost: app.test\n\n")
		app := f.accept().skipHead().send(chunked + "2\nok\n")
		client.skipHead().expect("ok")
		app.conn.Close()
		_, err := client.in.ReadByte()
		ErrorContains(t, err, "reset")
	})
	t.Run("request", func(t *testing.T) {
		f := newFixture(t)
		client := f.visit("POST / HTTP/1.1\nHost: app.test\nContent-Length: 5\n\nab")
		app := f.accept().skipHead().expect("ab")
		client.conn.Close()
		app.expectEnd()
	})
}

func TestUpgradeKeepsEarlyBytesAndHalfCloses(t *testing.T) {
	f := newFixture(t)
	client := f.visit("GET / HTTP/1.1\nHost: app.test\nConnection: keep-alive, Upgrade\nUpgrade: chat\n\nearly")
	app := f.accept().expect("GET / HTTP/1.1\nHost: app.test\nUpgrade: chat\nConnection: Upgrade\n" + forwardedFields)
	app.send("HTTP/1.1 101 Switching Protocols\nConnection: upgrade\nUpgrade: chat\n\nhello").expect("early")
	client.expect("HTTP/1.1 101 Switching Protocols\nUpgrade: chat\nConnection: Upgrade\n\nhello")
	Check(t, client.conn.CloseWrite())
	app.expectEnd()
	Equal(t, "requests in flight", f.metric("rouse_gate_in_flight_requests"), 1)
	app.send("goodbye").conn.Close()
	client.expect("goodbye").expectEnd()
}

func TestLargeEchoesArriveWhole(t *testing.T) {
	f := newFixture(t)
	f.serveApp(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex()
		_, _ = io.Copy(w, r.Body)
	})
	transport := &http.Transport{}
	defer transport.CloseIdleConnections()
	// 64 MB is far more than the sockets on the way can buffer.
	for round, size := range []int64{0, 1, 4095, 4096, 4097, 65535, 65536, 69632, 69633, 1 << 20, 64 << 20} {
		for _, declared := range []int64{size, -1} {
			sent := sha256.New()
			received := sha256.New()
			body := io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{byte(round)}), size), sent)
			req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+f.addr, body)
			Check(t, err)
			req.Host = "app.test"
			req.ContentLength = declared
			resp, err := transport.RoundTrip(req)
			Check(t, err)
			n, err := io.Copy(received, resp.Body)
			Check(t, err)
			resp.Body.Close()
			if n != size || !bytes.Equal(sent.Sum(nil), received.Sum(nil)) {
				t.Errorf("%d bytes, declared as %d, came back as %d different ones", size, declared, n)
			}
		}
	}
}
