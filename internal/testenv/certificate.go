package testenv

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"path/filepath"
	"testing"
	"time"
)

// SelfSigned is a certificate that is its own authority, in PEM and in files.
type SelfSigned struct {
	Cert, Key         string
	CertFile, KeyFile string
	Leaf              *x509.Certificate
	Roots             *x509.CertPool
}

// SelfSign returns a certificate for some host names or addresses, which ends after life.
func SelfSign(t testing.TB, life time.Duration, names ...string) SelfSigned {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Check(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test " + rand.Text()}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(life),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	Check(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	Check(t, err)
	dir := t.TempDir()
	s := SelfSigned{
		Cert: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})), CertFile: filepath.Join(dir, "cert.pem"),
		Key: string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})), KeyFile: filepath.Join(dir, "key.pem"),
		Roots: x509.NewCertPool(),
	}
	s.Leaf, err = x509.ParseCertificate(der)
	Check(t, err)
	s.Roots.AddCert(s.Leaf)
	WriteFiles(t, dir, map[string]string{"cert.pem": s.Cert, "key.pem": s.Key})
	return s
}
