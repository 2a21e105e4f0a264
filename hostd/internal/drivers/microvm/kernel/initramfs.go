package kernel

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/cavaliergopher/cpio"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"
	"github.com/pierrec/lz4/v4"

	"rouse/hostd/internal/drivers/guest"
)

// wanted lists the modules that a guest needs, unless its kernel has them built in.
var wanted = []string{"virtio_mmio", "virtio_blk", "virtio_net", "crc32c_generic", "ext4", "overlay"}

func (k Kernel) initramfs(init []byte) ([]byte, error) {
	var archive bytes.Buffer
	b := &builder{archive: cpio.NewWriter(&archive), paths: map[string]string{}}
	err := errors.Join(b.add("init", cpio.TypeReg|0o755, init), b.add(guest.ModuleDir, cpio.TypeDir|0o755, nil))
	if k.Modules != "" {
		err = errors.Join(err, filepath.WalkDir(k.Modules+"/", func(path string, entry fs.DirEntry, err error) error {
			if name, _, isModule := strings.Cut(filepath.Base(path), ".ko"); err == nil && isModule && !entry.IsDir() {
				b.paths[moduleName(name)] = path
			}
			return err
		}))
	}
	for _, name := range wanted {
		err = errors.Join(err, b.addModule(name))
	}
	err = errors.Join(err, b.archive.Close())
	return archive.Bytes(), err
}

func moduleName(text string) string { return strings.ReplaceAll(text, "-", "_") }

type builder struct {
	archive *cpio.Writer
	// paths holds the modules that are not yet in the archive.
	paths map[string]string
	count int
}

func (b *builder) add(name string, mode cpio.FileMode, content []byte) error {
	if err := b.archive.WriteHeader(&cpio.Header{Name: name, Mode: mode, Size: int64(len(content))}); err != nil {
		return err
	}
	_, err := b.archive.Write(content)
	return err
}

// addModule adds a module after the modules that it depends on. It reads those from the module
// itself, since a package that was only unpacked has no modules.dep.
func (b *builder) addModule(name string) error {
	path := b.paths[name]
	delete(b.paths, name)
	if path == "" {
		return nil
	}
	module, depends, err := readModule(path)
	if err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	for _, other := range depends {
		if err := b.addModule(moduleName(other)); err != nil {
			return err
		}
	}
	b.count++
	return b.add(fmt.Sprintf("%s/%02d-%s", guest.ModuleDir, b.count, name), cpio.TypeReg|0o644, module)
}

func readModule(path string) (module []byte, depends []string, err error) {
	if module, err = os.ReadFile(path); err != nil {
		return nil, nil, err
	}
	if filepath.Ext(path) != ".ko" {
		r, err := decompress(module)
		if err != nil {
			return nil, nil, err
		}
		defer r.Close()
		if module, err = io.ReadAll(r); err != nil {
			return nil, nil, err
		}
	}
	file, err := elf.NewFile(bytes.NewReader(module))
	if err != nil || file.Section(".modinfo") == nil {
		return nil, nil, errors.New("it is not a kernel module")
	}
	info, err := file.Section(".modinfo").Data()
	for field := range strings.SplitSeq(string(info), "\x00") {
		if list, ok := strings.CutPrefix(field, "depends="); ok {
			depends = strings.Split(list, ",")
		}
	}
	return module, depends, err
}

func decompress(data []byte) (io.ReadCloser, error) {
	switch r := bytes.NewReader(data); {
	case bytes.HasPrefix(data, []byte("\x1f\x8b")):
		return gzip.NewReader(r)
	case bytes.HasPrefix(data, []byte("\x02\x21\x4c\x18")):
		return io.NopCloser(lz4.NewReader(r)), nil
	case bytes.HasPrefix(data, []byte("\xfd7zXZ")):
		unpacked, err := xz.NewReader(r, 0)
		if err == nil {
			unpacked.Multistream(false)
		}
		return io.NopCloser(unpacked), err
	case bytes.HasPrefix(data, []byte("\x28\xb5\x2f\xfd")):
		unpacked, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		return unpacked.IOReadCloser(), nil
	}
	return nil, errors.New("it is not compressed with gzip, LZ4, xz or zstd")
}
