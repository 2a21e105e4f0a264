package example

import (
	"bytes"
	"debug/elf"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"rouse/internal/model/bundle"
)

// ImageCommand runs the app in the root that WriteImage fills.
var ImageCommand = []string{"/rouse", Command}

// WriteImage fills root with this binary and its libraries, and writes the same as an
// OCI layout.
func WriteImage(root, layoutDir string) error {
	if err := fillRoot(root); err != nil {
		return err
	}
	var layer bytes.Buffer
	if _, err := bundle.Pack(&layer, root); err != nil {
		return err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS:           "linux",
		Architecture: runtime.GOARCH,
		Config:       v1.Config{Cmd: ImageCommand},
	})
	if err == nil {
		image, err = mutate.AppendLayers(image, static.NewLayer(layer.Bytes(), types.DockerLayer))
	}
	if err != nil {
		return err
	}
	stored, err := layout.Write(layoutDir, empty.Index)
	if err != nil {
		return err
	}
	return stored.AppendImage(image)
}

func fillRoot(root string) error {
	files := map[string]string{ImageCommand[0]: "/proc/self/exe"}
	mapped, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		return err
	}
	for _, library := range regexp.MustCompile(`/\S+\.so[.\d]*`).FindAllString(string(mapped), -1) {
		files[library] = library
	}
	self, err := elf.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer func() { _ = self.Close() }()
	for _, segment := range self.Progs {
		if segment.Type == elf.PT_INTERP {
			name, _ := io.ReadAll(segment.Open())
			loader := string(bytes.TrimRight(name, "\x00"))
			files[loader] = loader
		}
	}
	for name, path := range files {
		content, readErr := os.ReadFile(path)
		err = errors.Join(err, readErr, os.MkdirAll(filepath.Dir(root+name), 0o755), os.WriteFile(root+name, content, 0o755))
	}
	return err
}
