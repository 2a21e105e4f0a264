package http1

import (
	"fmt"
	"testing"

	. "rouse/internal/lab/testenv"
	"rouse/proxy/internal/message"
)

func FuzzPlainHeadsAreReadAsFasthttpReadsThem(f *testing.F) {
	for _, first := range []string{"GET /a?b HTTP/1.1", "GET /a b HTTP/1.1", "PUT / HTTP/1.0", "HTTP/1.1 200 OK", "HTTP/1.1 304 ", "HTTP/1.1 20x OK"} {
		for _, more := range []string{
			"Accept: text/html,\tand a longer tail", "Content-Length: 012", "Content-Length: 1\r\ncontent-length: 1", "Content-Length: +1", "Host: b",
			"Content-Length: 1\r\nConnection: Keep-Alive", "Content-Length: 1\r\nConnection: close", "Content-Type: a\r\nContent-Type: b",
			"Content-Length: 1\r\nTrailer: Host", "Content-Length: 1\r\nTransfer-Encoding: chunked", "Content-Length: 1\r\nA: 0123456\x7f89", "A: 01234567\r9",
		} {
			f.Add([]byte(first + "\r\nHost: a\r\n" + more + "\r\n\r\n"))
		}
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if len(text) == 0 || len(text) > message.MaxHead || blockSize(text, 0) != len(text) {
			return
		}
		var head message.Message
		line, err := splitHead(text, &head)
		if err != nil {
			return
		}
		quick := request{Request: message.Request{Message: head}}
		parsed := quick
		if quick.parsePlain(line) {
			Check(t, parsed.parse(text, line))
			Equal(t, "the request", fmt.Sprint(quick), fmt.Sprint(parsed))
		}
		plain := message.Response{Message: head}
		judged := plain
		if parsePlainResponse(&plain, line) {
			Check(t, parseResponse(&judged, text))
			Equal(t, "the response", fmt.Sprint(plain), fmt.Sprint(judged))
		}
	})
}
