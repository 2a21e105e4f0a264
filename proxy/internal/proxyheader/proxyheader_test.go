package proxyheader

import (
	"bytes"
	"testing"
)

// A header is read to its end and no further, whatever follows it.
func FuzzHeader(f *testing.F) {
	f.Add([]byte("PROXY TCP4 198.51.100.7 203.0.113.1 40000 80\r\nGET"))
	f.Add([]byte("PROXY TCP6 2001:db8::1 ::ffff:1.2.3.4 1 2\r\n"))
	f.Add([]byte("PROXY UNKNOWN\r\n\x16"))
	f.Add([]byte("\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x0f\xc6\x33\x64\x08\xcb\x00\x71\x01\x9c\x40\x00\x50\x04\x00\x00rest"))
	f.Add([]byte("\r\n\r\n\x00\r\nQUIT\n\x20\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, input []byte) {
		source := bytes.NewReader(input)
		remote, local, err := parse(source)
		header := input[:len(input)-source.Len()]
		if len(header) > fixedBinary+longestExtra {
			t.Fatalf("%d bytes were read", len(header))
		} else if err != nil {
			return
		}
		rest := bytes.NewReader(append(bytes.Clone(header), "next"...))
		if again, _, err := parse(rest); err != nil || again != remote || rest.Len() != len("next") || remote.IsValid() != local.IsValid() {
			t.Fatalf("%q gave %s and %s, and then %s and %v with %d left", header, remote, local, again, err, rest.Len())
		}
	})
}
