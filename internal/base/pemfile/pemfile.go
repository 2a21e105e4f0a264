// Package pemfile reads certificates from files that an operator names.
package pemfile

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"rouse/internal/base/textfile"
)

const maxFileBytes = 16 << 20

// Read returns the text of a PEM file.
func Read(path string) (string, error) {
	text, err := textfile.ReadASCII(path, maxFileBytes)
	if errors.Is(err, textfile.ErrNUL) {
		return "", fmt.Errorf("%w, in PEM and not in DER", err)
	}
	if err != nil {
		return "", err
	}
	if !strings.Contains(text, "-----BEGIN ") {
		return "", fmt.Errorf("%s is not in PEM, which has a line that begins -----BEGIN", path)
	}
	// A chain that was joined from several files has a mark from each, which would hide the block after it.
	return strings.ReplaceAll(text, textfile.Mark, ""), nil
}

// Roots reads a file of certificates to trust.
func Roots(path string) (*x509.CertPool, error) {
	text, err := Read(path)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(text)) {
		return nil, fmt.Errorf("%s has no certificate in PEM", path)
	}
	return roots, nil
}

// ServerConfig serves the pair in two files, and reads them again at most once a
// second, so that a renewal needs no restart. While they are not a pair, it serves
// the last that was.
func ServerConfig(certPath, keyPath string, logger *slog.Logger) (*tls.Config, error) {
	first, err := readPair(certPath, keyPath)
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
		next, err := readPair(certPath, keyPath)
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

func readPair(certPath, keyPath string) (tls.Certificate, error) {
	chain, err := Read(certPath)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := Read(keyPath)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair([]byte(chain), []byte(key))
}
