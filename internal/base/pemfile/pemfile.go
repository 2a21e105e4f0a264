// Package pemfile reads certificates from files that an operator names.
package pemfile

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"
)

// Roots reads a file of certificates to trust.
func Roots(path string) (*x509.CertPool, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s has no certificate in PEM", path)
	}
	return roots, nil
}

// ServerConfig serves the pair in two files, and reads them again at most once a
// second, so that a renewal needs no restart. While they are not a pair, it serves
// the last that was.
func ServerConfig(certPath, keyPath string, logger *slog.Logger) (*tls.Config, error) {
	first, err := tls.LoadX509KeyPair(certPath, keyPath)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	pair := &first
	readAt := time.Now()
	failing := false
	return &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(readAt) < time.Second {
			return pair, nil
		}
		next, err := tls.LoadX509KeyPair(certPath, keyPath)
		if err == nil {
			pair = &next
		} else if !failing {
			logger.Warn("a certificate could not be read again, and the last one stays in use", "file", certPath, "error", err)
		}
		readAt = time.Now()
		failing = err != nil
		return pair, nil
	}}, nil
}
