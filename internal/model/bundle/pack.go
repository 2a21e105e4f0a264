package bundle

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/gzip"
	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
)

// IgnoreFile lists what Pack leaves out, in the syntax of .dockerignore.
const IgnoreFile = ".rouseignore"

// Pack writes dir to w as a bundle and returns the number of files in it. It
// leaves out .git, what the ignore file lists, and sockets, pipes and devices.
func Pack(w io.Writer, dir string) (files int, err error) {
	ignored, err := readIgnored(dir)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", filepath.Join(dir, IgnoreFile), err)
	}
	zipped, err := gzip.NewWriterLevel(w, gzip.BestSpeed)
	if err != nil {
		return 0, err
	}
	archive := tar.NewWriter(zipped)
	tree := os.DirFS(dir)
	err = fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		skip, err := ignored.MatchesOrParentMatches(name)
		if skip && entry.IsDir() && !ignored.Exclusions() {
			return fs.SkipDir
		}
		if err != nil || skip || entry.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
			return err
		}
		if !entry.IsDir() {
			files++
		}
		return addEntry(archive, tree, name)
	})
	return files, errors.Join(err, archive.Close(), zipped.Close())
}

// Includes reports whether dir has the named file, and Pack would include it.
func Includes(dir, name string) bool {
	ignored, err := readIgnored(dir)
	if _, missing := os.Lstat(filepath.Join(dir, name)); err != nil || missing != nil {
		return false
	}
	skip, _ := ignored.MatchesOrParentMatches(name)
	return !skip
}

func readIgnored(dir string) (*patternmatcher.PatternMatcher, error) {
	patterns := []string{"**/.git"}
	file, err := os.Open(filepath.Join(dir, IgnoreFile))
	if errors.Is(err, fs.ErrNotExist) {
		return patternmatcher.New(patterns)
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	listed, err := ignorefile.ReadAll(file)
	if err != nil {
		return nil, err
	}
	return patternmatcher.New(append(patterns, listed...))
}

func addEntry(archive *tar.Writer, tree fs.FS, name string) error {
	info, err := fs.Lstat(tree, name)
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	switch {
	case info.IsDir():
		header.Typeflag = tar.TypeDir
		return archive.WriteHeader(header)
	case info.Mode()&fs.ModeSymlink != 0:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = fs.ReadLink(tree, name); err != nil {
			return err
		}
		return archive.WriteHeader(header)
	}
	file, err := tree.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	header.Typeflag = tar.TypeReg
	header.Size = info.Size()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	if _, err := io.CopyN(archive, file, header.Size); err != nil {
		return fmt.Errorf("pack %s: %w", name, err)
	}
	return nil
}
