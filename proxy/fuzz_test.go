package proxy

import (
	"bytes"
	"net/netip"
	"testing"
	"time"

	"rouse/proxy/internal/wire"
)

// Nothing that a trusted proxy passes on from its clients adds a line, or picks the
// address that an app takes for the client's.
func FuzzForwardedFields(f *testing.F) {
	f.Add("6.6.6.6, [2001:db8::1]:80, fe80::1%a b", "https", "443")
	f.Add("10.0.0.1,,unknown", "http, HTTPS", "-1")
	o := &origin{remote: netip.MustParseAddrPort("10.0.0.9:1"), local: netip.MustParseAddrPort("10.0.0.2:80")}
	lines := bytes.Count(o.fieldsFor(o.direct(), "ams"), []byte("\n"))
	f.Fuzz(func(t *testing.T, chain, proto, port string) {
		way := o.through(networks("10.0.0.0/8"), []wire.Field{
			{Name: []byte("X-Forwarded-For"), Value: []byte(chain + ", 198.51.100.7")},
			{Name: []byte("X-Forwarded-Proto"), Value: []byte(proto)}, {Name: []byte("X-Forwarded-Port"), Value: []byte(port)},
		})
		if text := o.fieldsFor(way, "ams"); way.client.String() != "198.51.100.7" || bytes.Count(text, []byte("\n")) != lines || len(text) > 1024 {
			t.Fatalf("the app gets %q", text)
		}
	})
}

func FuzzHop(f *testing.F) {
	f.Add([]byte("app 0 1 2 3 9 5432 placed only not later"))
	f.Add([]byte("code=app_busy&standing=31&retry=1s"))
	f.Fuzz(func(t *testing.T, text []byte) {
		if h, ok := parseHop(text, time.Now()); ok && bytes.ContainsRune(append(h.app[:len(h.app):len(h.app)], h.from+h.ticket.Want.Only+h.ticket.Want.Not...), ' ') {
			t.Fatalf("%q gave %+v", text, h)
		}
		if head := refusalHead(parseRefusal(text)); bytes.Count([]byte(head), []byte("\n")) != 3 {
			t.Fatalf("%q gave %q", text, head)
		}
	})
}
