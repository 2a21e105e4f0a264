package peer

import (
	"crypto/tls"
	"errors"
	"net"
	"testing"
)

func TestACallerThatChecksNothingIsStillRefused(t *testing.T) {
	careless := NewKey().tlsConfig()
	careless.VerifyConnection = nil
	a, b := net.Pipe()
	go func() {
		defer a.Close()
		_, _ = tls.Client(a, careless).Read(make([]byte, 1))
	}()
	defer b.Close()
	if err := tls.Server(b, NewKey().tlsConfig()).HandshakeContext(t.Context()); !errors.Is(err, ErrWrongKey) {
		t.Errorf("got %v, want %v", err, ErrWrongKey)
	}
}
