// Package images is a host's cache of images, by content. Everything that enters it
// is checked against its digest, and again when it is unpacked.
//
//	blobs/HEX        a bundle, a manifest, a config or a layer
//	unpacked/HEX.d   an image's files, for containers
//	unpacked/HEX.ext4  the same as a disk, for VMs
//	tmp/             what is not yet whole
package images

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"rouse/internal/base/durable"
	"rouse/internal/model/bundle"
	"rouse/internal/model/imageref"
	"rouse/internal/model/machine"
)

// maxBytes bounds a blob, and an image's unpacked layers together.
const maxBytes = 64 << 30

// Store is safe for concurrent use.
type Store struct {
	dir string
	// inUse lists the images of the host's machines.
	inUse func() []string
	space func(dir string) (free, total int64, err error)

	mu         sync.Mutex               // guards busy, and orders claims against collection
	inProgress map[string]chan struct{} // by path, closed when the work on it ends
}

// Open creates dir if need be. Only one Store may have it.
func Open(dir string, inUse func() []string) (*Store, error) {
	s := &Store{dir: dir, inUse: inUse, space: Space, inProgress: map[string]chan struct{}{}}
	_ = os.RemoveAll(s.tmpDir()) // what stays only takes space
	return s, errors.Join(os.MkdirAll(s.tmpDir(), 0o700), os.MkdirAll(s.blobPath(""), 0o700), os.MkdirAll(s.unpackedPath("", ""), 0o700))
}

func (s *Store) tmpDir() string { return filepath.Join(s.dir, "tmp") }

func (s *Store) blobPath(digest string) string {
	return filepath.Join(s.dir, "blobs", strings.TrimPrefix(digest, "sha256:"))
}

func (s *Store) unpackedPath(digest, suffix string) string {
	return filepath.Join(s.dir, "unpacked", strings.TrimPrefix(digest, "sha256:")+suffix)
}

// AddBundle checks and stores an uploaded directory, and returns its image.
func (s *Store) AddBundle(ctx context.Context, r io.Reader) (string, error) {
	digest, err := s.add(io.LimitReader(r, bundle.MaxPackedBytes+1), func(_ string, content *io.SectionReader) error {
		if content.Size() > bundle.MaxPackedBytes {
			return machine.Errorf(machine.ErrInvalid, "the bundle is over %d GiB: leave files out with %s", bundle.MaxPackedBytes>>30, bundle.IgnoreFile)
		}
		if err := bundle.Check(ctx, content); err != nil {
			return machine.Errorf(machine.ErrInvalid, "the bundle is not valid: %w", err)
		}
		return nil
	})
	return imageref.Bundle(digest), err
}

// Put stores a blob, unless it does not have the digest.
func (s *Store) Put(digest string, r io.Reader) error {
	_, err := s.add(io.LimitReader(r, maxBytes), func(got string, _ *io.SectionReader) error {
		if got != digest {
			return machine.Errorf(machine.ErrInvalid, "the copy of %s does not match its digest", digest)
		}
		return nil
	})
	return err
}

func (s *Store) add(r io.Reader, check func(digest string, content *io.SectionReader) error) (string, error) {
	file, err := os.CreateTemp(s.tmpDir(), "blob-*")
	if err != nil {
		return "", err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	hash := sha256.New()
	size, err := io.Copy(io.MultiWriter(file, hash), r)
	if err != nil {
		return "", fmt.Errorf("store the image: %w", err)
	}
	digest := fmt.Sprintf("sha256:%x", hash.Sum(nil))
	if err := check(digest, io.NewSectionReader(file, 0, size)); err != nil {
		return "", err
	}
	if err := file.Sync(); err != nil {
		return "", err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return digest, durable.Rename(file.Name(), s.blobPath(digest))
}

// Open returns a blob's file, or ErrNotFound. It counts as a use.
func (s *Store) Open(digest string) (*os.File, error) {
	if !imageref.IsDigest(digest) || !s.touch(s.blobPath(digest)) {
		return nil, machine.Errorf(machine.ErrNotFound, "%q is not on this node", digest)
	}
	return os.Open(s.blobPath(digest))
}

// touch reports whether a file is there, and keeps it from collection for a while.
func (s *Store) touch(path string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !errors.Is(os.Chtimes(path, time.Time{}, time.Now()), fs.ErrNotExist)
}

// read passes a blob to use. One that has rotted is removed, for the next try to fetch.
func (s *Store) read(digest string, use func(io.Reader) error) error {
	file, err := s.Open(digest)
	if err != nil {
		return errors.New(err.Error()) // it is no machine that was not found
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return err
	}
	if fmt.Sprintf("sha256:%x", hash.Sum(nil)) != digest {
		return errors.Join(fmt.Errorf("this host's copy of %s was damaged, and has been removed: try again", digest), os.Remove(file.Name()))
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return use(file)
}

// ensure calls produce unless path exists. Callers for one path take turns.
func (s *Store) ensure(ctx context.Context, path string, produce func() error) error {
	for !s.touch(path) {
		s.mu.Lock()
		other, busy := s.inProgress[path]
		if !busy {
			s.inProgress[path] = make(chan struct{})
		}
		s.mu.Unlock()
		if !busy {
			defer s.finish(path)
			if s.touch(path) {
				return nil
			}
			return produce()
		}
		select {
		case <-other:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (s *Store) finish(path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.inProgress[path])
	delete(s.inProgress, path)
}
