package testenv

import (
	"path/filepath"
	"testing"
	"time"

	"rouse/internal/lab/selfsigned"
)

// SelfSigned is a certificate that is its own authority, in PEM and in files.
type SelfSigned struct {
	selfsigned.Certificate
	CertFile, KeyFile string
}

// SelfSign returns a certificate for some host names or addresses, which ends after life.
func SelfSign(t testing.TB, life time.Duration, names ...string) SelfSigned {
	t.Helper()
	made, err := selfsigned.New(life, names...)
	Check(t, err)
	dir := t.TempDir()
	s := SelfSigned{made, filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")}
	WriteFiles(t, dir, map[string]string{"cert.pem": s.Cert, "key.pem": s.Key})
	return s
}
