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

	// minRetention is how long a file stays after its last use, however full the disk. That covers
	// the time from an upload to the creation of its machines, and a rollback.
	minRetention = 30 * time.Minute
	// maxRetention is how long an image that no machine uses stays on a disk with room.
	maxRetention = 7 * 24 * time.Hour
	// A disk is under pressure when less than its size divided by minFreeDivisor is free.
	minFreeDivisor = 10
)

// Space returns the free and the total bytes of a directory's file system.
func Space(dir string) (free, total int64, err error) {
	var info syscall.Statfs_t
	err = syscall.Statfs(dir, &info)
	return int64(info.Bavail) * int64(info.Bsize), int64(info.Blocks) * int64(info.Bsize), err //nolint:unconvert // it differs by system
}

// MakeRoom removes files that no machine uses, least recently used first: all that are older
// than maxRetention, and then more while writing the given bytes would leave the disk under
// pressure. It fails with ErrNoRoom if the bytes would not fit at all.
func (s *Store) MakeRoom(bytes int64) error {
	var errs []error
	for _, entry := range s.unused() {
		free, total, err := s.space(s.dir)
		expired := time.Since(entry.usedAt) >= maxRetention
		underPressure := free-bytes < total/minFreeDivisor
		if err != nil || !expired && !underPressure {
			break
		}
		errs = append(errs, s.remove(entry.path))
	}
	if free, _, err := s.space(s.dir); err == nil && free < bytes {
		errs = append(errs, machine.Errorf(machine.ErrNoRoom,
			"the node's disk has %d MiB free, and %d MiB are needed", free>>20, bytes>>20))
	}
	return errors.Join(errs...)
}

type cachedFile struct {
	path   string
	usedAt time.Time
}

// unused lists the files of no image in use, least recently used first.
func (s *Store) unused() (entries []cachedFile) {
	keep := map[string]bool{}
	for _, image := range slices.Compact(slices.Sorted(slices.Values(s.inUse()))) {
		for _, path := range s.filesOf(image) {
			keep[path] = true
		}
	}
	for _, dir := range []string{s.blobsDir(), s.unpackedDir()} {
		files, _ := os.ReadDir(dir) // what cannot be listed cannot be removed
		for _, file := range files {
			path := filepath.Join(dir, file.Name())
			if info, err := file.Info(); err == nil && !keep[path] {
				entries = append(entries, cachedFile{path, info.ModTime()})
			}
		}
	}
	slices.SortFunc(entries, func(a, b cachedFile) int { return a.usedAt.Compare(b.usedAt) })
	return entries
}

// remove deletes a file or tree, unless it was used within minRetention. The rename comes first,
// so that a half-deleted tree is never found under its own name.
func (s *Store) remove(path string) (err error) {
	trash := filepath.Join(s.tmpDir(), "old-"+rand.Text())
	s.mu.Lock()
	if info, statErr := os.Lstat(path); statErr == nil && time.Since(info.ModTime()) > minRetention {
		err = os.Rename(path, trash)
	}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	return os.RemoveAll(trash)
}

// MarkUsed counts as a use of every file of an image.
func (s *Store) MarkUsed(image string) {
	for _, path := range s.filesOf(image) {
		s.touch(path)
	}
}

// filesOf returns every path that an image may have in the store.
func (s *Store) filesOf(image string) []string {
	digest, _ := imageref.Digest(image)
	paths := []string{s.blobPath(digest), s.unpackedPath(digest, treeSuffix), s.unpackedPath(digest, diskSuffix)}
	if imageref.IsBundle(image) {
		return paths
	}
	if manifest, err := s.manifest(digest); err == nil { // without the manifest, the layers are of no use
		for _, blob := range blobsOf(manifest) {
			paths = append(paths, s.blobPath(blob.Digest.String()))
		}
	}
	return paths
}
