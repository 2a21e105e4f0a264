package images

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"rouse/internal/base/durable"
	"rouse/internal/model/machine"
)

// Images and volumes leave a twentieth of the disk, or maxReserve if that is less, to logs and running machines.
const (
	reserveDivisor = 20
	maxReserve     = 256 << 20
)

// Owner is on whose behalf a file is stored. The zero value is the node itself, which has no quota.
type Owner struct {
	// App is the app whose quota the file counts against.
	App string `json:"app,omitempty"`
	// Uploaded is set for what the app's token sent, or had pulled, ahead of any machine.
	Uploaded bool `json:"uploaded,omitempty"`
}

// Quota limits what each app may store.
type Quota struct {
	// Bytes is the most for an app's images and volumes together. If it is zero, an app's unused
	// uploads may take as much as they leave free, and so may all its images on a disk under pressure.
	// The heaviest app is thus the first to be refused.
	Bytes int64
	// VolumeBytes returns the size of an app's volumes, and OnRefusal is told of each refusal. Either may be nil.
	VolumeBytes func(app string) int64
	OnRefusal   func(app string)
}

// ownedFile is an entry of owners.json. The first to store a file owns it.
type ownedFile struct {
	Owner
	Size int64 `json:"size"`
	// Used is set once a machine or a release has had the file.
	Used bool `json:"used,omitempty"`
}

// ownersFile is the content of owners.json. Files is by a file's base name.
type ownersFile struct {
	Version int                  `json:"version"`
	Files   map[string]ownedFile `json:"files"`
}

const ownersVersion = 1

func (s *Store) ownersPath() string { return filepath.Join(s.dir, "owners.json") }

// loadOwners forgets the files that have gone. Without a readable owners.json, no file has an owner.
func (s *Store) loadOwners() {
	var stored ownersFile
	data, _ := os.ReadFile(s.ownersPath())
	s.owners = map[string]ownedFile{}
	if json.Unmarshal(data, &stored) != nil || stored.Version != ownersVersion {
		return
	}
	for _, file := range s.files() {
		if owned, found := stored.Files[filepath.Base(file.path)]; found {
			s.owners[filepath.Base(file.path)] = owned
		}
	}
}

// changeOwners calls change with s.owners, and stores the result if it differs.
func (s *Store) changeOwners(change func(owners map[string]ownedFile)) error {
	s.ownersMu.Lock()
	defer s.ownersMu.Unlock()
	before := maps.Clone(s.owners)
	change(s.owners)
	if maps.Equal(before, s.owners) {
		return nil
	}
	data, err := json.Marshal(ownersFile{ownersVersion, s.owners})
	if err != nil {
		return err
	}
	return durable.WriteFile(s.ownersPath(), data)
}

func (s *Store) setOwner(path string, owner Owner, size int64) error {
	return s.changeOwners(func(owners map[string]ownedFile) {
		if owner.Uploaded {
			s.uploadedAt[owner.App] = time.Now()
		}
		if _, owned := owners[filepath.Base(path)]; !owned && owner != (Owner{}) {
			owners[filepath.Base(path)] = ownedFile{Owner: owner, Size: size}
		}
	})
}

// disown is for a file that has gone. owners.json may list it until its next change, since loadOwners skips such files.
func (s *Store) disown(path string) {
	s.ownersMu.Lock()
	defer s.ownersMu.Unlock()
	delete(s.owners, filepath.Base(path))
}

func (s *Store) ownerOf(path string) ownedFile {
	s.ownersMu.Lock()
	defer s.ownersMu.Unlock()
	return s.owners[filepath.Base(path)]
}

// noteUse lets files that were uploaded stay as long as any other.
func (s *Store) noteUse(paths []string) {
	_ = s.changeOwners(func(owners map[string]ownedFile) { // the next collection notes the use again
		for _, path := range paths {
			if file, owned := owners[filepath.Base(path)]; owned {
				file.Used = true
				owners[filepath.Base(path)] = file
			}
		}
	})
}

// isUploading reports whether more of an upload may follow, whose first layers must stay however long it takes.
func (s *Store) isUploading(app string) bool {
	s.ownersMu.Lock()
	defer s.ownersMu.Unlock()
	maps.DeleteFunc(s.uploadedAt, func(_ string, at time.Time) bool { return time.Since(at) > time.Minute })
	return s.arriving[app] > 0 || !s.uploadedAt[app].IsZero()
}

// Share records that a client relies on a blob, which then stays as long as any other. app is that of the client's token.
func (s *Store) Share(digest, app string) {
	name := filepath.Base(s.blobPath(digest))
	_ = s.changeOwners(func(owners map[string]ownedFile) { // until a restart, the change holds anyway
		if file, owned := owners[name]; owned && file.App != app {
			file.Uploaded = false
			owners[name] = file
		}
	})
}

// MarkBlobUsed is for a blob that another host has fetched for a machine.
func (s *Store) MarkBlobUsed(digest string) { s.noteUse([]string{s.blobPath(digest)}) }

// bytesOf returns the size of an app's files, or of its unused uploads alone, with what is still arriving.
func (s *Store) bytesOf(app string, onlyUnused bool) int64 {
	s.ownersMu.Lock()
	defer s.ownersMu.Unlock()
	bytes := s.arriving[app]
	for _, file := range s.owners {
		if file.App == app && (!onlyUnused || file.Uploaded && !file.Used) {
			bytes += file.Size
		}
	}
	return bytes
}

// checkRoom fails with ErrNoRoom if so many more bytes of an image would go into the disk's reserve, or beyond the app's share.
func (s *Store) checkRoom(app string, more int64) error {
	if err := s.checkVolumeRoom(app, more); err != nil || app == "" || s.Quota.Bytes > 0 {
		return err
	}
	free, total, err := s.space(s.dir)
	if underPressure := free-more < total/minFreeDivisor; err == nil && s.bytesOf(app, !underPressure)+more > free-more {
		return machine.Errorf(machine.ErrNoRoom, "the images of %s would take more of the node's disk than they leave free, which is %d MiB", app, free>>20)
	}
	return nil
}

// checkVolumeRoom is checkRoom for a volume, which only a quota in bytes limits.
func (s *Store) checkVolumeRoom(app string, more int64) error {
	free, total, err := s.space(s.dir)
	if reserve := min(total/reserveDivisor, maxReserve); err == nil && free-more < reserve {
		return machine.Errorf(machine.ErrNoRoom, "the node's disk has %d MiB free, of which %d are kept for running machines, and %d MiB are needed",
			free>>20, reserve>>20, more>>20)
	}
	if app == "" || s.Quota.Bytes == 0 {
		return nil
	}
	used := s.bytesOf(app, false)
	if s.Quota.VolumeBytes != nil {
		used += s.Quota.VolumeBytes(app)
	}
	if used+more > s.Quota.Bytes {
		return machine.Errorf(machine.ErrNoRoom, "%s would have more than its %d MiB of this node's disk (--app-disk-mb): uploads that nothing uses go after %s",
			app, s.Quota.Bytes>>20, minRetention)
	}
	return nil
}

// meteredReader counts what it reads as arriving for an app, and fails once there is no room for it. It needs close.
type meteredReader struct {
	io.Reader
	store *Store
	app   string
	count int64
	// refusal is kept, since some callers of Read pass on only an error's text.
	refusal error
}

func (r *meteredReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if r.refusal == nil && r.store.checkRoom(r.app, int64(n)) != nil {
		r.refusal = r.store.MakeRoomFor(r.app, int64(n))
	}
	r.add(int64(n))
	if r.refusal != nil {
		return 0, r.refusal
	}
	return n, err
}

func (r *meteredReader) add(bytes int64) {
	s := r.store
	s.ownersMu.Lock()
	defer s.ownersMu.Unlock()
	r.count += bytes
	s.arriving[r.app] += bytes
	if s.arriving[r.app] == 0 {
		delete(s.arriving, r.app)
	}
}

func (r *meteredReader) close() { r.add(-r.count) }

// sizeOfTree returns the bytes of a tree's files.
func sizeOfTree(tree string) (size int64, err error) {
	err = filepath.WalkDir(tree, func(_ string, entry fs.DirEntry, walkErr error) error {
		if walkErr != nil {
			return walkErr
		}
		info, err := entry.Info()
		if err == nil {
			size += info.Size()
		}
		return err
	})
	return size, err
}

// RemoveUploadsOf removes at once what was uploaded with the token of an app that has been deleted, unless another uses it.
func (s *Store) RemoveUploadsOf(app string) (err error) {
	for _, file := range s.unused() {
		if owned := s.ownerOf(file.path); owned.App == app && owned.Uploaded {
			err = errors.Join(err, s.remove(file.path, 0))
		}
	}
	disown := func(owners map[string]ownedFile) { // a later app of the same name starts afresh
		maps.DeleteFunc(owners, func(_ string, file ownedFile) bool { return file.App == app })
	}
	return errors.Join(err, s.changeOwners(disown))
}
