package bundle

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/gzip"
)

const maxPadding = 4 << 20

// Check reads a whole bundle, and refuses one that Unpack would not accept.
func Check(ctx context.Context, r io.Reader) error {
	return walk(ctx, r, func(*tar.Header, io.Reader) error { return nil })
}

// Unpack writes a bundle into dir, which must exist. Nothing is written outside
// dir, whatever links the bundle holds.
func Unpack(ctx context.Context, r io.Reader, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return walk(ctx, r, func(header *tar.Header, content io.Reader) error {
		return extract(root, header, content)
	})
}

func walk(ctx context.Context, r io.Reader, visit func(*tar.Header, io.Reader) error) error {
	unzipped, err := gzip.NewReader(r)
	if err != nil {
		return fmt.Errorf("not a gzipped tar archive: %w", err)
	}
	archive := tar.NewReader(unzipped)
	var size int64
	for entries := 0; ctx.Err() == nil; entries++ {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			// gzip checks its checksum at its own end, after the archive's padding.
			if _, err = io.CopyN(io.Discard, unzipped, maxPadding); errors.Is(err, io.EOF) {
				return nil
			}
			err = cmp.Or(err, errors.New("data follows its end"))
		}
		if err != nil {
			return fmt.Errorf("not a whole gzipped tar archive: %w", err)
		}
		size += min(header.Size, MaxUnpackedBytes+1)
		switch kind := header.Typeflag; {
		case entries >= MaxEntries || size > MaxUnpackedBytes:
			return fmt.Errorf("it unpacks to more than %d GiB or %d files", MaxUnpackedBytes>>30, MaxEntries)
		case kind == tar.TypeXGlobalHeader: // git archive writes one
			continue
		case !filepath.IsLocal(header.Name):
			return fmt.Errorf("%q is outside the app's directory", header.Name)
		case kind != tar.TypeReg && kind != tar.TypeDir && kind != tar.TypeSymlink && kind != tar.TypeLink:
			return fmt.Errorf("%q is not a file, a directory or a link", header.Name)
		}
		if err := visit(header, archive); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func extract(root *os.Root, header *tar.Header, content io.Reader) error {
	name := filepath.Clean(header.Name)
	mode := fs.FileMode(header.Mode) & fs.ModePerm
	if err := root.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		return root.MkdirAll(name, mode|0o700)
	case tar.TypeSymlink:
		return root.Symlink(header.Linkname, name)
	case tar.TypeLink:
		return root.Link(header.Linkname, name)
	}
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return root.Chtimes(name, header.ModTime, header.ModTime)
}
