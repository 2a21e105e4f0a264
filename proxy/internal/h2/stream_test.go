package h2

import (
	"net/http"
	"testing"

	"golang.org/x/net/http/httpguts"

	"rouse/proxy/internal/wire"
)

// Whatever net/http lets through becomes the same one request, or none.
func FuzzHead(f *testing.F) {
	f.Add("GET", "/a?b", "app.test", "Accept", "*/*", int64(0))
	f.Add("POST", "/", "app.test:80", "Content-Length", "7", int64(-1))
	f.Add("GET /x", "http://other/", "", "Host", "other", int64(5))
	f.Fuzz(func(t *testing.T, method, path, host, name, value string, length int64) {
		name = http.CanonicalHeaderKey(name)
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) || name == "Transfer-Encoding" || length < -1 || path == "" || path[0] != '/' {
			return
		}
		s := &Stream{r: &http.Request{Method: method, RequestURI: path, Host: host, Header: http.Header{name: {value}}, ContentLength: length}}
		var req wire.Request
		if head, err := s.Head(); err != nil || req.Parse(head) != nil {
			return
		}
		if string(req.Method) != method || string(req.Target) != path || string(req.Host) != host || req.Length != length || req.HTTP10 {
			t.Fatalf("it became %q %q at %q, with length %d", req.Method, req.Target, req.Host, req.Length)
		}
	})
}
