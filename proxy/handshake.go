package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"os"
	"strings"
	"time"

	"rouse/internal/machine"
	"rouse/proxy/internal/certs"
	"rouse/proxy/internal/http1"
	"rouse/proxy/internal/message"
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
func (p *Proxy) ServeTLS(from, plain net.Listener, ca ACME) {
	secure := addrPortOf(from.Addr())
	p.securePort.Store(int32(secure.Port()))
	p.serve(from, fixed(&listener{port: machine.PortHTTPS, tls: true}))
	p.background.Go(func() {
		ctx, cancel := context.WithCancel(p.ctx)
		defer cancel()
		p.background.Go(func() {
			<-p.withdrawal
			cancel()
		})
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
func (d *downstream) shakeHands(l *listener, deadline time.Time) (speaks protocol, refused *failure) {
	p := d.proxy
	choose := func(hello *tls.ClientHelloInfo) *tls.Config {
		name := strings.ToLower(hello.ServerName)
		if name == "" && l.sole != "" {
			name = l.sole + p.suffix
		}
		if challenge := p.certs.ChallengeConfig(name, hello.SupportedProtos); challenge != nil {
			return challenge
		}
		r := p.routeAt([]byte(name))
		speaks.raw = p.rawRoute(r, l.port)
		chosen := &tls.Config{NextProtos: protocolsOf(r, machine.Door{Port: l.port, Raw: speaks.raw != nil})}
		if certificate := p.certs.Find(name); certificate != nil {
			chosen.Certificates = []tls.Certificate{*certificate}
		} else {
			refused = unknownName(name) // with no certificate, the client is sent unrecognized_name
		}
		return chosen
	}
	p.tickets.refresh(p.tls, time.Now())
	agreed, err := d.conn.AcceptTLS(context.WithValue(context.Background(), chooserKey{}, chooser(choose)), p.tls, deadline)
	if err != nil {
		return protocol{}, cmp.Or(refused, d.explainHandshake(err))
	}
	d.Secure = true
	speaks.http2 = agreed == "h2"
	return speaks, refused
}

func protocolsOf(r *route, door machine.Door) []string {
	if config := r.publicConfig(); config != nil {
		if _, port := config.Behind(door); port != nil && (door.Raw || len(port.TLSOptions.ALPN) > 0) {
			return port.TLSOptions.ALPN
		}
	}
	return httpProtocols
}

func (d *downstream) explainHandshake(err error) *failure {
	if plain, ok := errors.AsType[tls.RecordHeaderError](err); ok && plain.Conn != nil && 'A' <= plain.RecordHeader[0] && plain.RecordHeader[0] <= 'Z' {
		http1.NewServer(d.conn, d.closing).Refuse(plainToTLS.reply().response())
		return plainToTLS
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return slowClient("TLS handshake")
	case message.IsConnectionLost(err):
		return clientLeft
	}
	return badHandshake(err)
}
