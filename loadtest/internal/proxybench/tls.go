package proxybench

import (
	"context"
	"crypto/tls"
	"fmt"
	"slices"
	"time"

	"rouse/internal/lab/selfsigned"
	"rouse/internal/model/api"
	"rouse/loadtest/internal/competitors"
	"rouse/loadtest/internal/harness"
	"rouse/loadtest/internal/loadgen"
)

// withHTTPS adds the flags for TLS to a node's flags. The ACME authority is a closed port, so the node orders no certificate.
func withHTTPS(flags ...string) []string {
	return slices.Concat(flags, []string{"--https", "127.0.0.1:0", "--acme-ca", "https://127.0.0.1:1/"})
}

// addCertificate gives the app a certificate with an ECDSA P-256 key, which the competitors use too.
func (t *testbed) addCertificate(ctx context.Context) error {
	own, err := selfsigned.New(24*time.Hour, t.app.Host)
	if err != nil {
		return err
	}
	t.certificate = &own
	_, err = t.Client.PutCertificate(ctx, t.app.Host, api.CertificateRequest{App: t.app.Name, Chain: own.Cert, Key: own.Key})
	return err
}

// tlsEdge trusts only the testbed's certificate, and offers only X25519: Go would prefer
// X25519MLKEM768, which the competitors lack. The client keeps no session, so every handshake is a full one.
func (t *testbed) tlsEdge(addr string) loadgen.Edge {
	return loadgen.Edge{Addr: addr, TLS: &tls.Config{
		RootCAs: t.certificate.Roots, CurvePreferences: []tls.CurveID{tls.X25519}, VerifyConnection: checkTLSParameters,
	}}
}

// checkTLSParameters refuses a handshake with other parameters than those that every proxy is measured with.
func checkTLSParameters(state tls.ConnectionState) error {
	sameAlgorithms := state.CipherSuite == tls.TLS_AES_128_GCM_SHA256 && state.CurveID == tls.X25519
	if state.Version == tls.VersionTLS13 && sameAlgorithms && !state.DidResume {
		return nil
	}
	return fmt.Errorf("the race needs a full handshake in TLS 1.3 with TLS_AES_128_GCM_SHA256 and X25519, "+
		"but got %s with %s and %s (resumed %t)",
		tls.VersionName(state.Version), tls.CipherSuiteName(state.CipherSuite), state.CurveID, state.DidResume)
}

// startRouseWithTLS is startRouse, where the first node ends TLS.
func (t *testbed) startRouseWithTLS(ctx context.Context, key, name string, first []string, others ...[]string) (*proxy, error) {
	p, err := t.startRouse(ctx, key, name, append([][]string{withHTTPS(first...)}, others...)...)
	if err != nil {
		return nil, err
	}
	if err := t.addCertificate(ctx); err != nil {
		return nil, err
	}
	p.edge = t.tlsEdge(t.FirstNode().HTTPS)
	return p, harness.AwaitServing(ctx, p.edge, p.app)
}

// startTLSProxies starts one node with both roles, nginx and HAProxy, which all end TLS.
func (t *testbed) startTLSProxies(ctx context.Context, setup competitors.Setup) ([]*proxy, error) {
	rouse, err := t.startRouseWithTLS(ctx, "rouse", "rouse", nil)
	if err != nil {
		return nil, err
	}
	setup.Certificate = t.certificate
	return t.startBeside(ctx, rouse, competitors.Fastest, setup)
}

// runTLS compares one node without TLS, with TLS, and with TLS and HTTP/2. The connections stay
// open, so handshakes are left out.
func (t *testbed) runTLS(ctx context.Context) error {
	secure, err := t.startRouseWithTLS(ctx, "tls", "rouse with TLS", nil)
	if err != nil {
		return err
	}
	oneStream := loadgen.SaturateStreams(1)
	return t.compareThroughput(ctx, []*proxy{
		{key: "clear", name: "rouse in clear", edge: t.Edges[0], pids: secure.pids, app: secure.app, loop: loadgen.Saturate},
		secure,
		{key: "h2", name: "rouse with TLS and HTTP/2", edge: secure.edge, pids: secure.pids, app: secure.app, loop: oneStream},
	}, "")
}

// runHandshakes measures requests that each come on a new TLS connection.
func (t *testbed) runHandshakes(ctx context.Context) error {
	proxies, err := t.startTLSProxies(ctx, competitors.Setup{})
	if err != nil {
		return err
	}
	return t.compareThroughputUnder(ctx, loadgen.SaturateHandshakes, proxies, ", each with a TLS handshake")
}
