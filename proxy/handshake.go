package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"rouse/internal/machine"
	"rouse/proxy/internal/certs"
)

var httpProtocols = []string{"h2", "http/1.1"}

// ACME is the authority from which an edge orders certificates.
type ACME struct {
	// Directory is its URL, and Roots, if set, are trusted for that.
	Directory, Email string
	Roots            *x509.CertPool
}

// ServeTLS accepts visitors over TLS in the background, and orders the certificates that
// fall to this edge, until Shutdown. plain is the listener that Serve has.
func (p *Proxy) ServeTLS(listener, plain net.Listener, ca ACME) {
	secure := addrPortOf(listener.Addr())
	p.securePort.Store(int32(secure.Port()))
	p.serve(listener, fixed(&entrance{port: machine.PortHTTPS, tls: true}))
	p.spawn(func() {
		ctx, cancel := context.WithCancel(p.ctx)
		defer cancel()
		p.spawn(func() { <-p.withdrawal; cancel() })
		p.certs.KeepOrdering(ctx, certs.Authority{
			Directory: ca.Directory, Email: ca.Email, Roots: ca.Roots, Edge: p.opts.Name, HTTP: addrPortOf(plain.Addr()), HTTPS: secure,
		})
	})
}

// All handshakes share a config, and so the keys of session tickets. Each brings its own
// chooser in its context.
type (
	chooser    func(*tls.ClientHelloInfo) *tls.Config
	chooserKey struct{}
)

func configForClient(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	return hello.Context().Value(chooserKey{}).(chooser)(hello), nil
}

// shakeHands ends TLS. The server name chooses the certificate, and whether what
// follows is HTTP or one app's own protocol.
func (c *client) shakeHands(e *entrance, deadline time.Time) (raw *route, h2 bool, refused *failure) {
	p := c.proxy
	choose := func(hello *tls.ClientHelloInfo) (chosen *tls.Config) {
		name := strings.ToLower(hello.ServerName)
		if name == "" && e.sole != "" {
			name = e.sole + p.suffix
		}
		if chosen = p.certs.ChallengeConfig(name, hello.SupportedProtos); chosen != nil {
			return chosen
		}
		r := p.routeAt([]byte(name))
		raw = p.rawRoute(r, e.port)
		chosen = &tls.Config{NextProtos: protocolsOf(r, machine.Door{Port: e.port, Raw: raw != nil})}
		if certificate := p.certs.Find(name); certificate != nil {
			chosen.Certificates = []tls.Certificate{*certificate}
		} else {
			refused = unknownName(name) // with no certificate, the client is sent unrecognized_name
		}
		return chosen
	}
	state, err := c.conn.AcceptTLS(context.WithValue(context.Background(), chooserKey{}, chooser(choose)), p.tls, deadline)
	if err != nil {
		return nil, false, cmp.Or(refused, c.explainHandshake(err))
	}
	c.secure = true
	return raw, state.NegotiatedProtocol == "h2", refused
}

func protocolsOf(r *route, door machine.Door) []string {
	if config := r.publicConfig(); config != nil {
		if _, port := config.Behind(door); port != nil && (door.Raw || len(port.TLSOptions.ALPN) > 0) {
			return port.TLSOptions.ALPN
		}
	}
	return httpProtocols
}

func (c *client) explainHandshake(err error) *failure {
	if plain, ok := errors.AsType[tls.RecordHeaderError](err); ok && plain.Conn != nil && 'A' <= plain.RecordHeader[0] && plain.RecordHeader[0] <= 'Z' {
		c.unread = true
		c.answer(plainToTLS.reply())
		c.conn.Linger(lingerTime)
		return plainToTLS
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return slowClient("TLS handshake")
	case errors.Is(err, io.EOF), isConnectionLost(err):
		return clientLeft
	}
	return badHandshake(err)
}
