package images

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"rouse/internal/model/imageref"
	"rouse/internal/model/machine"
)

const (
	treeSuffix = ".d"
	diskSuffix = ".ext4"

	// minRetention covers the time from an upload to its machines, and a rollback.
	minRetention = 30 * time.Minute
	// maxRetention is how long an image that no machine uses stays on a disk with room.
	maxRetention = 7 * 24 * time.Hour
	// A disk is under pressure when less than this share of it is free.
	minFreeDivisor = 10
)

// Space returns the free and the total bytes of a directory's file system.
func Space(dir string) (free, total int64, err error) {
	var info syscall.Statfs_t
	err = syscall.Statfs(dir, &info)
	return int64(info.Bavail) * int64(info.Bsize), int64(info.Blocks) * int64(info.Bsize), err //nolint:unconvert // it differs by system
}

// MakeRoom removes what no machine uses if it is old, and otherwise, least recently
// used first, while the disk would be under pressure with some more bytes on it. It
// fails with ErrNoRoom if those would not fit at all.
func (s *Store) MakeRoom(bytes int64) error {
	var errs []error
	for _, entry := range s.unused() {
		free, total, err := s.space(s.dir)
		if err != nil || time.Since(entry.usedAt) < maxRetention && free-bytes >= total/minFreeDivisor {
			break
		}
		errs = append(errs, s.remove(entry.path))
	}
	if free, _, err := s.space(s.dir); err == nil && free < bytes {
		errs = append(errs, machine.Errorf(machine.ErrNoRoom, "the node's disk has %d MiB free, and %d MiB are needed", free>>20, bytes>>20))
	}
	return errors.Join(errs...)
}

type cachedFile struct {
	path   string
	usedAt time.Time
}

func (s *Store) unused() (entries []cachedFile) {
	keep := map[string]bool{}
	for _, image := range slices.Compact(slices.Sorted(slices.Values(s.inUse()))) {
		for _, path := range s.filesOf(image) {
			keep[path] = true
		}
	}
	for _, dir := range []string{s.blobPath(""), s.unpackedPath("", "")} {
		files, _ := os.ReadDir(dir) // what cannot be listed cannot be removed
		for _, file := range files {
			if info, err := file.Info(); err == nil && !keep[filepath.Join(dir, file.Name())] {
				entries = append(entries, cachedFile{filepath.Join(dir, file.Name()), info.ModTime()})
			}
		}
	}
	slices.SortFunc(entries, func(a, b cachedFile) int { return a.usedAt.Compare(b.usedAt) })
	return entries
}

// remove leaves what was claimed lately, and never half of a tree.
func (s *Store) remove(path string) (err error) {
	doomed := filepath.Join(s.tmpDir(), "old-"+rand.Text())
	s.mu.Lock()
	if info, statErr := os.Lstat(path); statErr == nil && time.Since(info.ModTime()) > minRetention {
		err = os.Rename(path, doomed)
	}
	s.mu.Unlock()
	return errors.Join(err, os.RemoveAll(doomed))
}

// MarkUsed counts as a use of all of an image.
func (s *Store) MarkUsed(image string) {
	for _, path := range s.filesOf(image) {
		s.touch(path)
	}
}

func (s *Store) filesOf(image string) []string {
	digest, _ := imageref.Digest(image)
	paths := []string{s.blobPath(digest), s.unpackedPath(digest, treeSuffix), s.unpackedPath(digest, diskSuffix)}
	if imageref.IsBundle(image) {
		return paths
	}
	if manifest, err := s.manifest(digest); err == nil { // without it, its layers are of no use
		for _, part := range blobsOf(manifest) {
			paths = append(paths, s.blobPath(part.Digest.String()))
		}
	}
	return paths
}
