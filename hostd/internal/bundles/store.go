// Package bundles is a host's store of uploaded app directories, by digest.
package bundles

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"rouse/internal/bundle"
	"rouse/internal/durable"
	"rouse/internal/machine"
)

// keepUnused covers the time from an upload to its machines, and a rollback.
const keepUnused = time.Hour

// Store is a directory of bundles. It is safe for concurrent use.
type Store struct{ dir string }

// Open creates dir if need be.
func Open(dir string) (*Store, error) { return &Store{dir}, os.MkdirAll(dir, 0o700) }

// Add checks and stores the bundle in r, and returns its image reference, which
// has to be want if that is set.
func (s *Store) Add(ctx context.Context, r io.Reader, want string) (string, error) {
	file, err := os.CreateTemp(s.dir, "upload-*")
	if err != nil {
		return "", err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	hash := sha256.New()
	size, err := io.Copy(io.MultiWriter(file, hash), io.LimitReader(r, bundle.MaxPackedBytes+1))
	if err != nil {
		return "", fmt.Errorf("store the bundle: %w", err)
	}
	if size > bundle.MaxPackedBytes {
		return "", machine.Errorf(machine.ErrInvalid,
			"the bundle is over %d GiB: leave files out with %s", bundle.MaxPackedBytes>>30, bundle.IgnoreFile)
	}
	ref := bundle.Ref(hash.Sum(nil))
	if want != "" && s.path(ref) != s.path(want) {
		return "", errors.New("the copy does not match its digest")
	}
	if err := bundle.Check(ctx, io.NewSectionReader(file, 0, size)); err != nil {
		return "", machine.Errorf(machine.ErrInvalid, "the bundle is not valid: %w", err)
	}
	if err := file.Sync(); err != nil {
		return "", err
	}
	return ref, durable.Rename(file.Name(), s.path(ref))
}

// Has reports whether a bundle is in the store.
func (s *Store) Has(ref string) bool {
	_, err := os.Stat(s.path(ref))
	return err == nil
}

// Open returns a bundle's file, or ErrNotFound.
func (s *Store) Open(ref string) (*os.File, error) {
	file, err := os.Open(s.path(ref))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, machine.Errorf(machine.ErrNotFound, "image %s is not on this node", ref)
	}
	return file, err
}

// Claim refuses a reference that is not in the store, and keeps Collect from
// removing one that is for the next hour.
func (s *Store) Claim(ref string) error {
	err := os.Chtimes(s.path(ref), time.Time{}, time.Now())
	if errors.Is(err, fs.ErrNotExist) {
		return machine.Errorf(machine.ErrInvalid, "image %s is not on this host: upload it with `rouse deploy`", ref)
	}
	return err
}

// Unpack writes a bundle's files into dir.
func (s *Store) Unpack(ctx context.Context, ref, dir string) error {
	file, err := s.Open(ref)
	if err != nil {
		return err
	}
	defer file.Close()
	return bundle.Unpack(ctx, file, dir)
}

// Collect removes old bundles that are not in use, and broken-off uploads.
func (s *Store) Collect(inUse []string) error {
	keep := map[string]bool{}
	for _, ref := range inUse {
		keep[s.path(ref)] = true
	}
	entries, err := os.ReadDir(s.dir)
	for _, entry := range entries {
		path := filepath.Join(s.dir, entry.Name())
		if info, statErr := entry.Info(); statErr == nil && !keep[path] && time.Since(info.ModTime()) > keepUnused {
			err = errors.Join(err, os.RemoveAll(path))
		}
	}
	return err
}

func (s *Store) path(ref string) string {
	digest, _ := bundle.Digest(ref)
	return filepath.Join(s.dir, digest+".tar.gz")
}
