package proxy

import (
	"cmp"
	"strings"
	"testing"

	. "rouse/internal/lab/testenv"
)

// What is left empty must arrive exactly as it was sent.
func TestWhatEachSideSees(t *testing.T) {
	const host = "Host: app.test\n"
	large := strings.Repeat("x", 60_000)
	for name, c := range map[string]struct {
		head, appSeesHead, body, appSeesBody string
		response, clientSees                 string
		closes                               bool
	}{
		"order, case, repeats and cookies": {
			head:     "GET /a%2Fb//c/../d?x=%20;y&z=é HTTP/1.1\nzebra: 1\nhOsT: app.test\nCookie: j={\"a\":\"b\\\"}; q=\"v\"\nzebra: 2\nEmpty: \nUnder_Score: 1\n",
			response: "HTTP/1.1 299 Quite Fine\nz: 1\nSet-Cookie: b=2\ncontent-length: 2\nDate: yesterday\nSet-Cookie: a=1\nServer: a\nServer: b\n\nok",
		},
		"an untyped body, and an odd method": {head: "PROPFIND / HTTP/1.1\n" + host + "Content-Length: 2\n", body: "hi"},
		"no length is added":                 {head: "DELETE / HTTP/1.1\n" + host, response: "HTTP/1.1 204 No Content\n\n"},
		"multipart and gzip stay encoded": {
			head: "POST / HTTP/1.1\n" + host + "Content-Type: multipart/form-data; boundary=b\nContent-Length: 6\n", body: "broken",
			response: "HTTP/1.1 200 OK\nContent-Encoding: gzip\nContent-Encoding: br\nContent-Length: 2\n\n??",
		},
		"OPTIONS *":   {head: "OPTIONS * HTTP/1.1\n" + host},
		"large heads": {head: "GET / HTTP/1.1\n" + host + "Cookie: " + large + "\n", response: "HTTP/1.1 204 No Content\nLink: " + large + "\n\n"},
		"HEAD":        {head: "HEAD / HTTP/1.1\n" + host, response: "HTTP/1.1 200 OK\nContent-Length: 999\n\n"},
		"304":         {head: "GET / HTTP/1.1\n" + host, response: "HTTP/1.1 304 Not Modified\nContent-Length: 999\n\n"},
		"1xx":         {head: "GET / HTTP/1.1\n" + host, response: "HTTP/1.1 102 Processing\n\nHTTP/1.1 103 Early Hints\nLink: </a>\n\n" + ok},
		"trailers": {
			head: "POST / HTTP/1.1\n" + host + "TE: trailers\nTrailer: Sum\nTransfer-Encoding: chunked\n",
			body: "2;ext=1\nhi\n0\nSum: 1\nX-Forwarded-For: 6.6.6.6\nContent-Length: 5\n\n", appSeesBody: "2\nhi\n0\nSum: 1\n\n",
			response: chunked + "2\nok\n0\ngrpc-status: 0\n\n",
		},
		"hop-by-hop fields": {
			head:        "POST / HTTP/1.1\n" + host + "Connection: Secret, content-length, host\nsecret: 1\nKeep-Alive: 5\nTE: gzip\nProxy-Authorization: x\nUpgrade: websocket\nContent-Length: 2\n",
			appSeesHead: "POST / HTTP/1.1\n" + host + "Content-Length: 2\n", body: "hi",
			response: "HTTP/1.1 200 OK\nConnection: keep-alive, Mine\nMine: 1\nKeep-Alive: timeout=5\nContent-Length: 2\n\nok", clientSees: ok,
		},
		"forged fields": {
			head: "GET / HTTP/1.1\n" + host + "x-forwarded-for: 6.6.6.6\nX_Forwarded_For: 6.6.6.6\nX-FORWARDED-PROTO: https\nX-Forwarded-Ssl: on\nForwarded: for=x\n" +
				"X-Real-Ip: 6.6.6.6\nFly-Client-IP: 6.6.6.6\nRouse-Anything: 1\nRouse-Budget: 5s\nConnection: X-Forwarded-For\nX-Real-Ipsum: kept\n",
			appSeesHead: "GET / HTTP/1.1\n" + host + "X-Real-Ipsum: kept\n",
			response:    "HTTP/1.1 200 OK\nrouse-error: app_busy\nContent-Length: 2\n\nok", clientSees: ok,
		},
		"h2c is not offered": {
			head:        "GET / HTTP/1.1\n" + host + "Connection: Upgrade, HTTP2-Settings\nUpgrade: h2c\nHTTP2-Settings: AA\n",
			appSeesHead: "GET / HTTP/1.1\n" + host,
		},
		"an absolute target": {head: "GET http://app.test?q=%2F HTTP/1.1\nHost: other.test\n", appSeesHead: "GET /?q=%2F HTTP/1.1\n" + host},
		"a sloppy app":       {head: "GET / HTTP/1.1\n" + host, response: "HTTP/1.0 200¶Content-Length:2¶¶ok", clientSees: "HTTP/1.1 200 \nContent-Length: 2\n\nok"},
		"HTTP/1.0 gets no chunks or 1xx": {
			head: "GET / HTTP/1.0\n" + host + "Connection: keep-alive\n", appSeesHead: "GET / HTTP/1.1\n" + host,
			response: "HTTP/1.1 103 Early Hints\n\n" + chunked + "2\nok\n0\n\n", clientSees: "HTTP/1.1 200 OK\nConnection: close\n\nok", closes: true,
		},
		"HTTP/1.0 keep-alive": {
			head: "GET / HTTP/1.0\n" + host + "Connection: Keep-Alive\n", appSeesHead: "GET / HTTP/1.1\n" + host,
			clientSees: "HTTP/1.1 200 OK\nContent-Length: 2\nConnection: keep-alive\n\nok",
		},
		"Connection: close": {
			head: "GET / HTTP/1.1\n" + host + "connection: Close\n", appSeesHead: "GET / HTTP/1.1\n" + host,
			clientSees: "HTTP/1.1 200 OK\nContent-Length: 2\nConnection: close\n\nok", closes: true,
		},
	} {
		test := func(_ *testing.T, f *fixture) {
			client := f.visit(c.head + "\n" + c.body)
			response := cmp.Or(c.response, ok)
			f.accept().expect(cmp.Or(c.appSeesHead, c.head) + forwardedFields + cmp.Or(c.appSeesBody, c.body)).send(response)
			client.expect(cmp.Or(c.clientSees, response))
			if c.closes {
				client.expectEnd()
			} else { // the connection is still in step
				client.send("GET / HTTP/1.1\nHost: nobody.test\n\n").expectFailure(404, "unknown_host")
			}
		}
		t.Run(name, func(t *testing.T) { onEveryWay(t, test) })
	}
}

func TestHostsAreMatchedLoosely(t *testing.T) {
	f := newFixture(t)
	client := f.visit("GET / HTTP/1.1\nHost: APP.Test.:8080\n\n")
	app := f.accept()
	Contains(t, app.head(), "\nHost: APP.Test.:8080\n")
	app.send(ok)
	client.expect(ok)
	for _, host := range []string{"test", "app", "x.app.test", "app.test.evil", "[::1]:80", "app.test:80,evil.test"} {
		Contains(t, client.send("GET / HTTP/1.1\nHost: "+host+"\n\n").expectFailure(404, "unknown_host"), host, "APP.test")
	}
}

func TestPipelinedRequestsAreAnsweredInOrder(t *testing.T) {
	f := newFixture(t)
	client := f.visit(post + "\n" + strings.Replace(post, "app.test", "nobody.test", 1) + get)
	app := f.accept().skipHead().expect("hi").send(ok)
	client.expect(ok).expectFailure(404, "unknown_host")
	Contains(t, app.head(), "GET / ")
	app.send(ok)
	client.expect(ok)
}

func TestAmbiguousRequestsNeverReachTheApp(t *testing.T) {
	f := newFixture(t)
	const start = "POST / HTTP/1.1\nHost: app.test\n"
	for _, request := range []string{
		start + "Content-Length: 4\nTransfer-Encoding: chunked\n\n0\n\n",
		start + "Transfer-Encoding: chunked\nContent-Length: 4\n\n0\n\n",
		start + "Content-Length: 1\nContent-Length: 2\n\nab",
		start + "Content-Length: 1, 1\n\na",
		start + "Content-Length: +1\n\na",
		start + "Content-Length: -1\n\n",
		start + "Content-Length: \n\n",
		start + "Content-Length: 99999999999999999999\n\n",
		start + "Transfer-Encoding: identity\n\n",
		start + "Transfer-Encoding: gzip, chunked\n\n0\n\n",
		start + "Transfer-Encoding: chunked\nTransfer-Encoding: chunked\n\n0\n\n",
		start + "Transfer-Encoding : chunked\n\n0\n\n",
		start + "Transfer Encoding: chunked\n\n0\n\n",
		start + "A: b\n Transfer-Encoding: chunked\n\n0\n\n",
		start + "A: b¶Transfer-Encoding: chunked\n\n0\n\n",
		start + "A: b\rTransfer-Encoding: chunked\n\n0\n\n",
		start + "A: b\x00\n\n",
		start + "Host: other.test\n\n",
		"POST / HTTP/1.0\nHost: app.test\nTransfer-Encoding: chunked\n\n0\n\n",
		"GET / HTTP/1.1\n\n",
		"GET / HTTP/1.1\nHost: app.test/x\n\n",
		"GET http://user@app.test/ HTTP/1.1\nHost: app.test\n\n",
		"GET /a b HTTP/1.1\nHost: app.test\n\n",
		"GET / HTTP/2.0\nHost: app.test\n\n",
		"\x16\x03\x01",
	} {
		t.Logf("%q", request)
		client := f.visit(request)
		client.expectFailure(400, "bad_request")
		client.expectEnd()
	}
	f.visit("CONNECT app.test:443 HTTP/1.1\nHost: app.test\n\n").expectFailure(405, "method_not_allowed")
	f.visit(start+"Rouse-Budget: 250\n\n").expectFailure(400, "bad_budget")
	f.visit(start+"Cookie: "+strings.Repeat("x", 64<<10)+"\n\n").expectFailure(431, "head_too_large")
	f.wantNoMoreConnections()
}

func TestABrokenChunkedBodyIsNeverGivenAnEnd(t *testing.T) {
	for _, rest := range []string{"2¶hi\n0\n\n", "2\nhi¶0\n\n", "1\nhi\n0\n\n", "0x2\nhi\n0\n\n", "-2\nhi\n", "fffffffffffffffff\n", "2;a¶b\nhi\n0\n\n", "0\nA : b\n\n"} {
		t.Run(rest, func(t *testing.T) {
			f := newFixture(t)
			client := f.visit("POST / HTTP/1.1\nHost: app.test\nTransfer-Encoding: chunked\n\n1\na\n")
			app := f.accept().skipHead().expect("1\na\n")
			client.send(rest).expectFailure(400, "bad_request")
			client.expectEnd()
			app.expectEnd()
		})
	}
}

func TestBadResponsesAreNamed(t *testing.T) {
	for _, response := range []string{
		"SSH-2.0-OpenSSH\n\n",
		"HTTP/1.1 200 OK\nContent-Length: 2\nTransfer-Encoding: chunked\n\n",
		"HTTP/1.1 200 OK\nContent-Length: 2\nContent-Length: 3\n\n",
		"HTTP/1.1 000 Zero\n\n",
		"HTTP/1.1 200 OK\rInjected: 1\n\n",
		"HTTP/1.1 101 Switching Protocols\nUpgrade: unasked\n\n",
		"HTTP/1.1 200 OK\nContent-",
	} {
		t.Run(response, func(t *testing.T) {
			f := newFixture(t)
			client := f.visit(get)
			f.accept().skipHead().send(response).conn.Close()
			client.expectFailure(502, "app_bad_response")
		})
	}
}
