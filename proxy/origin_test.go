package proxy

import (
	"net/http"
	"net/netip"
	"testing"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

func networks(texts ...string) (prefixes []netip.Prefix) {
	for _, text := range texts {
		prefixes = append(prefixes, netip.MustParsePrefix(text))
	}
	return prefixes
}

const proxyLine = "PROXY TCP4 198.51.100.7 203.0.113.1 40000 80\n"

func TestAPROXYHeaderIsTakenFromListedAddressesOnly(t *testing.T) {
	t.Run("listed", func(t *testing.T) {
		f := newFixture(t, func(o *Options) { o.ProxyProtocol = networks("127.0.0.0/8") })
		f.visit(get).expectEnd()
		f.awaitError("bad_proxy_header")
		f.visit(proxyLine + get)
		Contains(t, f.accept().head(), "X-Forwarded-For: 198.51.100.7, 203.0.113.1\n", "Fly-Client-IP: 198.51.100.7\n", "Fly-Forwarded-Port: 80\n")

		const version2 = "\n\n\x00\nQUIT¶\x21\x11\x00\x0c" + "\xc6\x33\x64\x08" + "\xcb\x00\x71\x01" + "\x9c\x40\x00\x50"
		f.visit(version2[:5]).send(version2[5:] + get)
		Contains(t, f.accept().head(), "Fly-Client-IP: 198.51.100.8\n")
		f.visit("PROXY UNKNOWN\n" + get) // a balancer's own check
		Contains(t, f.accept().head(), "Fly-Client-IP: 127.0.0.1\n")
	})
	t.Run("not listed", func(t *testing.T) {
		f := newFixture(t, func(o *Options) { o.ProxyProtocol = networks("10.0.0.0/8") })
		f.visit(proxyLine+get).expectFailure(http.StatusBadRequest, "bad_request")
	})
}

func TestOnlyATrustedProxyIsBelieved(t *testing.T) {
	f := newFixture(t, func(o *Options) { o.TrustedProxies = networks("127.0.0.0/8", "10.0.0.0/8") })
	visitor := f.visit("")
	var app *side
	for fields, want := range map[string][]string{
		"X-Forwarded-For: 6.6.6.6, 198.51.100.7\nX-Forwarded-For: 10.0.0.1\nX-Forwarded-Proto: https\n": {
			"X-Forwarded-For: 6.6.6.6, 198.51.100.7, 10.0.0.1, 127.0.0.1, 127.0.0.1\n", "Fly-Client-IP: 198.51.100.7\n",
			"X-Forwarded-Proto: https\nX-Forwarded-SSL: on\nX-Forwarded-Port: 443\n",
		},
		"X-Forwarded-For: 6.6.6.6, <b>, 10.0.0.1\nX-Forwarded-Port: 8443\n": {"X-Forwarded-For: 10.0.0.1, 127.0.0.1, 127", "Fly-Client-IP: 10.0.0.1\n", "X-Forwarded-Port: 8443\n"},
		"X_Forwarded_For: 6.6.6.6\nFly-Client-IP: 6.6.6.6\n":                {"test\nX-Forwarded-For: 127.0.0.1, 127.0.0.1\n", "Fly-Client-IP: 127.0.0.1\n"},
	} {
		visitor.send("GET / HTTP/1.1\n" + fields + "Host: app.test\n\n")
		if app == nil {
			app = f.accept()
		}
		Contains(t, app.head(), want...)
		app.send(ok)
		visitor.expect(ok)
	}
}

func TestForceHTTPSNeedsSomewhereToSendTheVisitor(t *testing.T) {
	f := newFixture(t, func(o *Options) { o.TrustedProxies = networks("127.0.0.0/8") })
	f.configure(machine.Config{Services: []machine.Service{{Ports: []machine.Port{{Port: 80, Handlers: []string{"http"}, ForceHTTPS: true}}}}})
	f.serveApp(func(http.ResponseWriter, *http.Request) {})
	ask := func(host, fields string) string {
		return f.visit("GET /a%2Fb?c HTTP/1.1\nHost: " + host + "\n" + fields + "\n").head()
	}
	Contains(t, ask("app.test", ""), " 200 ")
	Contains(t, ask("app.test:8080", "X-Forwarded-Proto: http\n"), " 301 ", "Location: https://app.test/a%2Fb?c\n")
	secure := f.serveTLS()
	Contains(t, ask("app.test", ""), "Location: https://app.test/a%2Fb?c\n")
	Contains(t, ask("app.test:8080", ""), "Location: https://app.test"+secure.addr[len("127.0.0.1"):]+"/a%2Fb?c\n")
	Contains(t, ask("app.test", "X-Forwarded-Proto: https\n"), " 200 ")
}

func TestAnAppThatIsNotPublicLooksLikeNone(t *testing.T) {
	f := newFixture(t)
	f.configure(machine.Config{Services: []machine.Service{{}}, Wake: machine.Wake{Public: new(false)}})
	f.visit(get).expectFailure(http.StatusNotFound, "unknown_host")
	f.visit("GET / HTTP/1.1\nHost: app.internal\nRouse-Caller: app\n\n").expectFailure(http.StatusNotFound, "unknown_host")
	f.wantNoMoreConnections()
}
