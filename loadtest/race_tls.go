package loadtest

import (
	"context"
	"crypto/tls"
	"fmt"
	"slices"
	"time"

	"rouse/internal/lab/selfsigned"
	"rouse/internal/model/api"
	"rouse/loadtest/internal/competitors"
	"rouse/loadtest/internal/loadgen"
)

// withHTTPS adds the flags for TLS to a node's. Its authority is a closed port, so it orders no certificate.
func withHTTPS(flags ...string) []string {
	return slices.Concat(flags, []string{"--https", "127.0.0.1:0", "--acme-ca", "https://127.0.0.1:1/"})
}

// certify gives the app a certificate with an ECDSA P-256 key, which the peers use too.
func (k *track) certify(ctx context.Context) error {
	own, err := selfsigned.New(24*time.Hour, k.app.Host)
	if err != nil {
		return err
	}
	k.certificate = &own
	_, err = k.Client.PutCertificate(ctx, k.app.Host, api.CertificateRequest{App: k.app.Name, Chain: own.Cert, Key: own.Key})
	return err
}

// secureEdge trusts only the track's certificate, and offers only X25519: Go would prefer
// X25519MLKEM768, which the peers lack. It keeps no session, so every handshake is a full one.
func (k *track) secureEdge(addr string) loadgen.Edge {
	return loadgen.Edge{Addr: addr, TLS: &tls.Config{
		RootCAs: k.certificate.Roots, CurvePreferences: []tls.CurveID{tls.X25519}, VerifyConnection: checkTerms,
	}}
}

// checkTerms refuses a handshake on other terms than those that all contenders race on.
func checkTerms(state tls.ConnectionState) error {
	if state.Version == tls.VersionTLS13 && state.CipherSuite == tls.TLS_AES_128_GCM_SHA256 && state.CurveID == tls.X25519 && !state.DidResume {
		return nil
	}
	return fmt.Errorf("the race needs a full handshake in TLS 1.3 with TLS_AES_128_GCM_SHA256 and X25519, but got %s with %s and %s (resumed %t)",
		tls.VersionName(state.Version), tls.CipherSuiteName(state.CipherSuite), state.CurveID, state.DidResume)
}

// startSecureRouse is startRouse, where the first node ends TLS.
func (k *track) startSecureRouse(ctx context.Context, key, name string, first []string, others ...[]string) (*contender, error) {
	c, err := k.startRouse(ctx, key, name, append([][]string{withHTTPS(first...)}, others...)...)
	if err != nil {
		return nil, err
	}
	if err := k.certify(ctx); err != nil {
		return nil, err
	}
	c.edge = k.secureEdge(k.node().HTTPS)
	return c, await(ctx, func() error { return loadgen.Once(ctx, c.edge, c.app).Err() })
}

// lineUpSecure returns one node with both roles, nginx and HAProxy, which all end TLS.
func (k *track) lineUpSecure(ctx context.Context, setup competitors.Setup) ([]*contender, error) {
	rouse, err := k.startSecureRouse(ctx, "rouse", "rouse", nil)
	if err != nil {
		return nil, err
	}
	setup.Certificate = k.certificate
	return k.addPeers(ctx, []*contender{rouse}, fastPeers, setup)
}

// runTLS races one node against itself. Its connections stay open, so it leaves handshakes out.
func (k *track) runTLS(ctx context.Context) error {
	secure, err := k.startSecureRouse(ctx, "tls", "rouse with TLS", nil)
	if err != nil {
		return err
	}
	return k.compareCosts(ctx, []*contender{
		{key: "clear", name: "rouse in clear", edge: k.edges[0], pids: secure.pids, app: secure.app, loop: loadgen.Saturate},
		secure,
		{key: "h2", name: "rouse with TLS and HTTP/2", edge: secure.edge, pids: secure.pids, app: secure.app, loop: loadgen.SaturateStreams(1)},
	}, "")
}

func (k *track) runHandshakes(ctx context.Context) error {
	field, err := k.lineUpSecure(ctx, competitors.Setup{})
	if err != nil {
		return err
	}
	return k.compareUnder(ctx, field, loadgen.SaturateHandshakes, ", each with a TLS handshake")
}
