// Package tarcopy copies a file or a directory through a stream, as a tar archive whose first entry,
// named ".", is the thing itself. Contents, permissions, times of change and symbolic links are kept.
// Memory does not grow with the size of a file.
package tarcopy

import (
	"archive/tar"
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"
)

// bufferBytes is large enough for the cost of a system call to vanish.
const bufferBytes = 256 << 10

type packer struct {
	archive  *tar.Writer
	buffer   []byte
	warnings io.Writer
}

// CheckSource says why Pack would refuse source at once.
func CheckSource(source string) error {
	info, err := os.Stat(source)
	if err == nil && !info.IsDir() && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is neither a file nor a directory", source)
	}
	return err
}

// Pack writes source to w. It follows a link only if source itself is one. It leaves out sockets,
// pipes and devices, with a line to warnings for each.
func Pack(w io.Writer, source string, warnings io.Writer) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(w, 32<<10) // so that small files share a write
	p := packer{tar.NewWriter(buffered), make([]byte, bufferBytes), warnings}
	if err := p.add(source, ".", info); err != nil {
		return err
	}
	return cmp.Or(p.archive.Close(), buffered.Flush())
}

func (p *packer) add(file, name string, info fs.FileInfo) (err error) {
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatGNU}
	switch info.Mode().Type() {
	case 0:
		header.Typeflag = tar.TypeReg
		header.Size = info.Size()
		return p.addFile(file, header)
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
		return p.addDirectory(file, header)
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = os.Readlink(file); err != nil {
			return err
		}
		return p.archive.WriteHeader(header)
	default:
		fmt.Fprintf(p.warnings, "warning: %q is not a file, a directory or a link, and was left out\n", file)
		return nil
	}
}

// addFile copies as much as the file had when it was listed, so that a growing log can be copied.
func (p *packer) addFile(file string, header *tar.Header) error {
	content, err := os.OpenFile(file, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a pipe that has taken its place must not block
	if err != nil {
		return err
	}
	defer content.Close()
	if header.Size == 0 {
		if n, _ := content.Read(p.buffer[:1]); n > 0 {
			return fmt.Errorf("%s does not state its size: read it with cat", file)
		}
	}
	if err := p.archive.WriteHeader(header); err != nil {
		return err
	}
	copied, err := io.CopyBuffer(p.archive, io.LimitReader(content, header.Size), p.buffer)
	if err == nil && copied < header.Size {
		return fmt.Errorf("%s shrank while it was copied", file)
	}
	return err
}

func (p *packer) addDirectory(dir string, header *tar.Header) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	if err := p.archive.WriteHeader(header); err != nil {
		return err
	}
	for _, entry := range entries {
		info, err := entry.Info()
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		if err := p.add(filepath.Join(dir, entry.Name()), path.Join(header.Name, entry.Name()), info); err != nil {
			return err
		}
	}
	return nil
}
