package images

import (
	"cmp"
	"crypto/rand"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"rouse/internal/model/imageref"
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

// Collect removes files that no machine uses, least recently used first: uploads that were never
// used, all that are older than maxRetention, and then more while writing the given bytes would leave
// the disk under pressure.
func (s *Store) Collect(bytes int64) (err error) {
	for _, entry := range s.unused() {
		owned := s.ownerOf(entry.path)
		expired := time.Since(entry.usedAt) >= maxRetention || owned.Uploaded && !owned.Used && !s.isUploading(owned.App)
		free, total, spaceErr := s.space(s.dir)
		underPressure := spaceErr == nil && free-bytes < total/minFreeDivisor
		if expired || underPressure {
			err = errors.Join(err, s.remove(entry.path, minRetention))
		}
	}
	return err
}

// MakeRoom is Collect for bytes that count against no app. It fails with ErrNoRoom if they still do not fit.
func (s *Store) MakeRoom(bytes int64) error { return s.MakeRoomFor("", bytes) }

// MakeRoomFor is MakeRoom for an app's image.
func (s *Store) MakeRoomFor(app string, bytes int64) error {
	return s.makeRoom(app, bytes, s.checkRoom)
}

// MakeRoomForVolume is MakeRoom for an app's volume.
func (s *Store) MakeRoomForVolume(app string, bytes int64) error {
	return s.makeRoom(app, bytes, s.checkVolumeRoom)
}

// MakeRoomForChunk is MakeRoomForVolume for one of a snapshot's many files, and is quick if there is room.
func (s *Store) MakeRoomForChunk(app string, bytes int64) error {
	if s.checkVolumeRoom(app, bytes) == nil {
		return nil
	}
	return s.MakeRoomForVolume(app, bytes)
}

// makeRoom also gives up the app's own unused images, if that lets the bytes pass the check.
func (s *Store) makeRoom(app string, bytes int64, check func(app string, more int64) error) error {
	err := s.Collect(bytes)
	if check(app, bytes) == nil {
		return err
	}
	for _, entry := range s.unused() {
		if app != "" && s.ownerOf(entry.path).App == app {
			err = errors.Join(err, s.remove(entry.path, minRetention))
		}
	}
	refusal := check(app, bytes)
	if refusal != nil && s.Quota.OnRefusal != nil {
		s.Quota.OnRefusal(app)
	}
	return errors.Join(refusal, err)
}

type cachedFile struct {
	path   string
	usedAt time.Time
}

// files lists every blob and unpacked image.
func (s *Store) files() (entries []cachedFile) {
	for _, dir := range []string{s.blobsDir(), s.unpackedDir()} {
		files, _ := os.ReadDir(dir) // what cannot be listed cannot be removed
		for _, file := range files {
			if info, err := file.Info(); err == nil {
				entries = append(entries, cachedFile{filepath.Join(dir, file.Name()), info.ModTime()})
			}
		}
	}
	return entries
}

// unused lists the files of no image in use, least recently used first.
func (s *Store) unused() []cachedFile {
	keep := map[string]bool{}
	for _, image := range slices.Compact(slices.Sorted(slices.Values(s.inUse()))) {
		for _, path := range s.filesOf(image) {
			keep[path] = true
		}
	}
	s.noteUse(slices.Collect(maps.Keys(keep)))
	entries := slices.DeleteFunc(s.files(), func(file cachedFile) bool { return keep[file.path] })
	slices.SortFunc(entries, func(a, b cachedFile) int { return a.usedAt.Compare(b.usedAt) })
	return entries
}

// remove deletes a file or tree, unless it was used within retention. The rename comes first,
// so that a half-deleted tree is never found under its own name.
func (s *Store) remove(path string, retention time.Duration) error {
	trash := filepath.Join(s.tmpDir(), "old-"+rand.Text())
	s.mu.Lock()
	info, err := os.Lstat(path)
	if err != nil || time.Since(info.ModTime()) < retention {
		s.mu.Unlock()
		return nil
	}
	err = os.Rename(path, trash)
	if err == nil {
		s.disown(path)
	}
	s.mu.Unlock()
	return cmp.Or(err, os.RemoveAll(trash))
}

// MarkUsed counts as a use of every file of an image.
func (s *Store) MarkUsed(image string) {
	paths := s.filesOf(image)
	for _, path := range paths {
		s.touch(path)
	}
	s.noteUse(paths)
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
