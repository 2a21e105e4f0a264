package forwarded

import (
	"net/netip"
	"testing"

	"rouse/proxy/internal/message"
)

// Nothing that a trusted proxy passes on from its clients adds a line, or picks the
// address that an app takes for the client's.
func FuzzForwardedFields(f *testing.F) {
	f.Add("6.6.6.6, [2001:db8::1]:80, fe80::1%a b", "https", "443")
	f.Add("10.0.0.1,,unknown", "http, HTTPS", "-1")
	o := &Origin{
		Remote: netip.MustParseAddrPort("10.0.0.9:1"), Local: netip.MustParseAddrPort("10.0.0.2:80"),
		Trusted: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
	}
	f.Fuzz(func(t *testing.T, chain, proto, port string) {
		got := message.Message{Fields: o.Fields([]message.Field{
			message.NewField("X-Forwarded-For", chain+", 198.51.100.7"),
			message.NewField("X-Forwarded-Proto", proto), message.NewField("X-Forwarded-Port", port),
		})}
		if string(got.Value("fly-client-ip")) != "198.51.100.7" || len(got.Fields) != len(o.Fields(nil)) {
			t.Fatalf("the app gets %q", got.Fields)
		}
		for _, field := range got.Fields {
			if !message.IsText(field.Value) || len(field.Value) > 1024 {
				t.Fatalf("the app gets %q", field)
			}
		}
	})
}
