package proxy

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync/atomic"
	"testing"

	xhttp2 "golang.org/x/net/http2"

	. "rouse/internal/lab/testenv"
)

var forwardedFromHTTP2 = strings.Replace(forwardedFields, "1.1 rouse", "2 rouse", 1)

func TestWhatPassesOverHTTP1PassesAlikeOverHTTP2(t *testing.T) {
	onEveryWay(t, func(t *testing.T, f *fixture) {
		streams := f.visitWithFrames()
		large := strings.Repeat("x", 60_000)
		for _, c := range []struct {
			method, target string
			fields         []string
			lines          string
		}{
			{method: "GET", target: "/sale-50%"},
			{method: "GET", target: "//a/../%zz?%&é=|{}#top"},
			{method: "OPTIONS", target: "*"},
			{method: "m-SEARCH", target: "/", fields: []string{"content-length", "0"}, lines: "Content-Length: 0\n"},
			{method: "GET", target: "/", fields: []string{"zebra", "1", "empty", "", "under_score", "\xff", "zebra", "2"}, lines: "Zebra: 1\nEmpty: \nUnder_score: \xff\nZebra: 2\n"},
			{method: "GET", target: "/", fields: []string{"cookie", "a=1", "accept", "*/*", "cookie", `b="2"`, "te", "trailers"}, lines: "Cookie: a=1; b=\"2\"\nAccept: */*\nTe: trailers\n"},
			{method: "GET", target: "/", fields: []string{"cookie", large}, lines: "Cookie: " + large + "\n"},
		} {
			const answer = "HTTP/1.1 204 No Content\nConnection: close\n\n"
			head := c.method + " " + c.target + " HTTP/1.1\nHost: app.test\n" + c.lines
			visitor := f.visit(head + "\n")
			f.accept().expect(head + forwardedFields).send(answer)
			visitor.expect("HTTP/1.1 204 ")

			id, err := streams.open(true, c.method, c.target, c.fields...)
			Check(t, err)
			f.accept().expect(head + forwardedFromHTTP2).send(answer)
			Equal(t, "the status for "+c.target, streams.outcome(id), "204")
		}
	})
}

// zeros is an endless body that counts what is read of it.
type zeros struct{ read atomic.Int64 }

func (z *zeros) Read(p []byte) (int, error) {
	clear(p)
	z.read.Add(int64(len(p)))
	return len(p), nil
}

func TestTheAppDecidesOnExpectAndItsInterimResponsesPass(t *testing.T) {
	withEitherApp(t, func(t *testing.T, f *fixture, client *http.Client, _ int) {
		f.serveApp(func(w http.ResponseWriter, r *http.Request) {
			if r.ContentLength > 1000 {
				w.WriteHeader(http.StatusRequestEntityTooLarge)
				return
			}
			n, _ := io.Copy(io.Discard, r.Body)
			w.Header().Set("Link", "</a>")
			w.WriteHeader(http.StatusEarlyHints)
			fmt.Fprint(w, n)
		})
		client.Transport.(*http.Transport).ExpectContinueTimeout = Patience
		for size, want := range map[int64]string{30_000_000: "[] 413  0", 1000: "[100 103] 200 1000 1000"} {
			body := &zeros{}
			interims := []int{}
			ctx := httptrace.WithClientTrace(context.WithoutCancel(t.Context()), &httptrace.ClientTrace{Got1xxResponse: func(status int, _ textproto.MIMEHeader) error {
				interims = append(interims, status)
				return nil
			}})
			req, err := http.NewRequestWithContext(ctx, http.MethodPut, "http://app.test/", io.LimitReader(body, size))
			Check(t, err)
			req.ContentLength = size
			req.Header.Set("Expect", "100-continue")
			resp, text := f.do(client, req)
			Equal(t, "interim responses, status, answer and bytes sent", fmt.Sprintf("%v %d %s %d", interims, resp.StatusCode, text, body.read.Load()), want)
		}
	})
}

// data reads a stream's data until it has so many bytes, or the stream has ended.
func (c *frames) data(id uint32, most int) (text string) {
	for len(text) < most {
		frame, err := c.ReadFrame()
		if err != nil {
			return text + err.Error()
		}
		if data, ok := frame.(*xhttp2.DataFrame); ok && data.StreamID == id {
			text += string(data.Data())
			if data.StreamEnded() {
				break
			}
		}
	}
	return text
}

func TestAWebSocketOverHTTP2ReachesItsAppAsAnUpgrade(t *testing.T) {
	onEveryWay(t, func(t *testing.T, f *fixture) {
		client := f.visitWithFrames()
		open := func() uint32 {
			id, err := client.open(false, "CONNECT", "/chat", ":protocol", "websocket", "sec-websocket-version", "13")
			Check(t, err)
			return id
		}
		id := open()
		app := f.accept()
		Contains(t, app.head(), "GET /chat HTTP/1.1\n", "Sec-Websocket-Version: 13\n", "Upgrade: websocket\n", "Connection: Upgrade\n", "Sec-WebSocket-Key: ")
		app.send("HTTP/1.1 101 Switching Protocols\nConnection: Upgrade\nUpgrade: websocket\nSec-WebSocket-Accept: x\n\nhello")
		Equal(t, "the status", client.outcome(id), "200")
		Equal(t, "the app's first bytes", client.data(id, len("hello")), "hello")
		Check(t, client.WriteData(id, true, []byte("bye")))
		app.expect("bye").expectEnd()
		app.send("goodbye").conn.Close()
		Equal(t, "the app's last bytes", client.data(id, 100), "goodbye")

		for status, want := range map[string]string{"200 OK": "502", "403 Forbidden": "403"} {
			id = open()
			f.accept().skipHead().send("HTTP/1.1 " + status + "\nConnection: close\nContent-Length: 0\n\n")
			Equal(t, "the status after "+status, client.outcome(id), want)
		}
		f.awaitMetric(inFlight, 0)
	})
}
