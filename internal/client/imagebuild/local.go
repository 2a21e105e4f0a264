package imagebuild

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/moby/go-archive/compression"
)

// The prefixes of images in files.
const (
	ArchivePrefix = "docker-archive:"
	LayoutPrefix  = "oci:"
)

// IsLocal reports whether an image's name is that of a file or a directory.
func IsLocal(name string) bool {
	return strings.HasPrefix(name, ArchivePrefix) || strings.HasPrefix(name, LayoutPrefix)
}

// Open reads an image from a file or a layout. From a layout with several images it takes the platform's.
func Open(name, platform string) (image v1.Image, err error) {
	if path, isArchive := strings.CutPrefix(name, ArchivePrefix); isArchive {
		image, err = tarball.Image(func() (io.ReadCloser, error) { return openArchive(path) }, nil)
	} else {
		image, err = openLayout(strings.TrimPrefix(name, LayoutPrefix), platform)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", name, err)
	}
	return image, nil
}

// openArchive opens a Docker archive, which may be compressed.
func openArchive(path string) (io.ReadCloser, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	head := make([]byte, 16)
	if n, _ := file.ReadAt(head, 0); compression.Detect(head[:n]) == compression.None {
		return file, nil // a plain file can seek past the other layers
	}
	unpacked, err := compression.DecompressStream(file)
	if err != nil {
		file.Close()
		return nil, err
	}
	return packedFile{unpacked, file}, nil
}

type packedFile struct {
	io.ReadCloser
	file *os.File
}

func (p packedFile) Close() error { return errors.Join(p.ReadCloser.Close(), p.file.Close()) }

func openLayout(dir, platform string) (v1.Image, error) {
	wanted, err := v1.ParsePlatform(platform)
	if err != nil {
		return nil, err
	}
	index, err := layout.ImageIndexFromPath(dir)
	if err != nil {
		return nil, err
	}
	images, err := imagesIn(index, *wanted, 0)
	if err == nil && len(images) != 1 {
		err = fmt.Errorf("it holds %d images for %s, and must hold one", len(images), platform)
	}
	if err != nil {
		return nil, err
	}
	return slices.Collect(maps.Values(images))[0], nil
}

func imagesIn(index v1.ImageIndex, platform v1.Platform, depth int) (map[v1.Hash]v1.Image, error) {
	manifest, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	images := map[v1.Hash]v1.Image{}
	for _, entry := range manifest.Manifests {
		switch {
		case entry.Platform != nil && !entry.Platform.Satisfies(platform):
		case entry.MediaType.IsImage():
			images[entry.Digest], err = index.Image(entry.Digest)
		case entry.MediaType.IsIndex() && depth < 4:
			var inner v1.ImageIndex
			var more map[v1.Hash]v1.Image
			if inner, err = index.ImageIndex(entry.Digest); err == nil {
				more, err = imagesIn(inner, platform, depth+1)
				maps.Copy(images, more)
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return images, nil
}
