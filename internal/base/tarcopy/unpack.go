package tarcopy

import (
	"archive/tar"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Owner is a user and a group, by number.
type Owner struct{ UID, GID int }

// Target returns the path that a copy gets, as with cp: name inside dest if that is a directory,
// and otherwise dest itself.
func Target(dest, name string) (string, error) {
	info, err := os.Stat(dest)
	switch {
	case err == nil && info.IsDir():
		if name == ".." || name == "/" {
			name = "."
		}
		dest = filepath.Join(dest, name)
	case strings.HasSuffix(dest, "/"):
		return "", fmt.Errorf("there is no directory %s", dest)
	}
	if resolved, err := filepath.EvalSymlinks(dest); err == nil {
		return resolved, nil
	}
	if info, err := os.Stat(filepath.Dir(dest)); err != nil || !info.IsDir() {
		return "", fmt.Errorf("there is no directory %s", filepath.Dir(dest))
	}
	return dest, nil
}

type unpacker struct {
	archive *tar.Reader
	buffer  []byte
	owner   *Owner
	// root confines the archive, which may be hostile.
	root *os.Root
	// created has the directories that get their mode and time last, once they are filled.
	created []tar.Header
}

// Unpack reads what Pack wrote, and writes nothing outside target. Each file takes its name only
// once it is whole, so a copy that breaks off leaves the old file. A directory is merged into one
// that exists. owner, if set, gets all that is created. Unpack reads r to its end.
func Unpack(r io.Reader, target string, owner *Owner) error {
	u := unpacker{archive: tar.NewReader(r), buffer: make([]byte, bufferBytes), owner: owner}
	top, err := u.archive.Next()
	if err != nil {
		return err
	}
	if top.Typeflag == tar.TypeDir {
		err = u.unpackTree(target, top)
	} else {
		err = u.unpackFile(target, top)
	}
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, r) // an archive that is cut between two entries looks whole
	return err
}

func (u *unpacker) unpackFile(target string, header *tar.Header) (err error) {
	if u.root, err = os.OpenRoot(filepath.Dir(target)); err != nil {
		return err
	}
	defer u.root.Close()
	if header.Typeflag != tar.TypeReg {
		return errors.New("the archive begins with neither a file nor a directory")
	}
	header.Name = filepath.Base(target)
	return u.add(header)
}

func (u *unpacker) unpackTree(target string, top *tar.Header) (err error) {
	isNew := os.Mkdir(target, 0o700) == nil
	if u.root, err = os.OpenRoot(target); err != nil {
		return fmt.Errorf("a directory cannot be copied to %s: %w", target, errors.Unwrap(err))
	}
	defer u.root.Close()
	if isNew {
		top.Name = "."
		u.created = append(u.created, *top)
	}
	defer func() {
		for _, dir := range slices.Backward(u.created) {
			err = cmp.Or(err, u.setAttributes(dir.Name, &dir))
		}
	}()
	for {
		header, err := u.archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := u.add(header); err != nil {
			return err
		}
	}
}

func (u *unpacker) add(header *tar.Header) (err error) {
	existing, statErr := u.root.Lstat(header.Name)
	exists := statErr == nil
	switch {
	case exists && existing.IsDir() && header.Typeflag == tar.TypeDir:
	case header.Typeflag == tar.TypeDir:
		if err = u.root.Mkdir(header.Name, 0o700); err == nil {
			u.created = append(u.created, *header)
		}
	case exists && existing.Mode().Type()&^fs.ModeSymlink != 0:
		err = errors.New("something other than a file is there")
	default:
		err = u.replace(header)
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = failed.Err // its path may be the temporary one
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", filepath.Join(u.root.Name(), header.Name), err)
	}
	return nil
}

// replace makes a file or a link under a temporary name, and renames it.
func (u *unpacker) replace(header *tar.Header) (err error) {
	temporary := path.Join(path.Dir(header.Name), ".rouse-cp-"+rand.Text())
	switch header.Typeflag {
	case tar.TypeReg:
		err = u.writeFile(temporary)
	case tar.TypeSymlink:
		err = u.root.Symlink(header.Linkname, temporary)
	default:
		return fmt.Errorf("the archive has an entry of type %q", header.Typeflag)
	}
	if err == nil {
		err = u.setAttributes(temporary, header)
	}
	if err == nil {
		err = u.root.Rename(temporary, header.Name)
	}
	if err != nil {
		_ = u.root.Remove(temporary) // it may never have been made
	}
	return err
}

func (u *unpacker) writeFile(name string) error {
	file, err := u.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	onlyWrites := struct{ io.Writer }{file} // the file's own ReadFrom would use a small buffer
	_, err = io.CopyBuffer(onlyWrites, u.archive, u.buffer)
	return cmp.Or(err, file.Close())
}

func (u *unpacker) setAttributes(name string, header *tar.Header) error {
	if u.owner != nil {
		if err := u.root.Lchown(name, u.owner.UID, u.owner.GID); err != nil {
			return err
		}
	}
	if header.Typeflag == tar.TypeSymlink {
		return nil
	}
	if err := u.root.Chtimes(name, header.ModTime, header.ModTime); err != nil {
		return err
	}
	return u.root.Chmod(name, fs.FileMode(header.Mode).Perm())
}
