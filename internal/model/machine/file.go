package machine

import (
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"strings"
)

// MaxFileBytes is the most that a config's files hold together. Every node keeps a copy.
const MaxFileBytes = 512 << 10

const maxFiles = 100

// File is written into a machine before each run.
type File struct {
	GuestPath string `json:"guest_path"`
	RawValue  []byte `json:"raw_value,omitempty"`
	// SecretName names a secret that has the contents in base64.
	SecretName string `json:"secret_name,omitempty"`
	Mode       uint32 `json:"mode,omitempty"`
}

// Permissions returns the file's mode, or the default.
func (f *File) Permissions() fs.FileMode { return fs.FileMode(cmp.Or(f.Mode, 0o644)) }

func (c *Config) validateFiles() error {
	size := 0
	taken := map[string]bool{}
	for _, f := range c.Files {
		at := path.Clean(f.GuestPath)
		top, _, _ := strings.Cut(strings.TrimPrefix(at, "/"), "/")
		size += len(f.RawValue)
		switch {
		case !path.IsAbs(at) || strings.HasSuffix(f.GuestPath, "/") || strings.Contains(at, "\x00") || top == "" || top == "proc" || top == "sys":
			return fmt.Errorf("a file cannot be written at %q: give an absolute path, such as /etc/app.conf", f.GuestPath)
		case taken[at]:
			return fmt.Errorf("the file %s is listed twice", at)
		case len(f.RawValue) > 0 && f.SecretName != "":
			return fmt.Errorf("the file %s has both a value and a secret_name: keep one", at)
		case f.Mode > 0o777:
			return fmt.Errorf("the file %s has the mode %#o: the most is 0777", at, f.Mode)
		case size > MaxFileBytes:
			return fmt.Errorf("the files hold over %d KiB together: put large ones in the image", MaxFileBytes>>10)
		}
		taken[at] = true
	}
	return checkRange("the number of files", len(c.Files), maxFiles)
}
