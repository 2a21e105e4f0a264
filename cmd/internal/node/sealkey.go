package node

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"rouse/internal/base/boltfile"
	"rouse/internal/base/durable"
	"rouse/internal/model/backup"
	"rouse/internal/peer"
)

const sealKeyVersion = "1 "

// sealKey returns the key that encrypts secrets, which is the cluster key. A node without a
// cluster key stores a key of its own, and still accepts that key after it joins a cluster.
func (c *Config) sealKey() (*peer.Key, error) {
	path := filepath.Join(c.Dir, backup.SealKey)
	own, err := readSealKey(path)
	missing := errors.Is(err, fs.ErrNotExist)
	switch {
	case missing && c.Key != nil:
		return c.Key, nil
	case missing:
		own = peer.NewKey()
		return own, durable.WriteFile(path, []byte(sealKeyVersion+own.Text()+"\n"))
	case err == nil && c.Key != nil:
		return c.Key.Accepting(own), nil
	}
	return own, err
}

func readSealKey(path string) (*peer.Key, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var format int
	_, _ = fmt.Sscanf(string(data), "%d ", &format)
	if format > 1 && bytes.Contains(data, []byte(" ")) {
		return nil, fmt.Errorf("%s has format %d and this release reads up to 1: run a newer release", path, format)
	}
	text, known := strings.CutPrefix(string(data), sealKeyVersion)
	key, err := peer.ParseKey(text)
	if !known || err != nil {
		return nil, fmt.Errorf("%s %w: see `rouse restore --help`, or delete it and set every secret and certificate again", path, boltfile.ErrDamaged)
	}
	return key, nil
}

func checkSealKey(path string) error {
	_, err := readSealKey(path)
	return err
}
