package peer

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"math/big"
)

// tlsConfig serves both ends of a control connection. Every node derives the
// same key pair, and accepts only a peer that signs the handshake with it.
func (k *Key) tlsConfig() *tls.Config {
	seeds := k.Derive("control")
	var accepted []ed25519.PublicKey
	for _, seed := range seeds {
		accepted = append(accepted, ed25519.NewKeyFromSeed(seed).Public().(ed25519.PublicKey))
	}
	private := ed25519.NewKeyFromSeed(seeds[0])
	public := accepted[0]
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		panic(err) // the template is fixed
	}
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		NextProtos:             []string{"h2"},
		Certificates:           []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		InsecureSkipVerify:     true, // there is no chain or name to check, only the key below
		VerifyConnection: func(state tls.ConnectionState) error {
			for _, key := range accepted {
				if len(state.PeerCertificates) > 0 && key.Equal(state.PeerCertificates[0].PublicKey) {
					return nil
				}
			}
			return ErrWrongKey
		},
	}
}
