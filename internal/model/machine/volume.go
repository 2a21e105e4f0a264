package machine

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"
	"time"
)

// VolumePrefix begins every volume's id, and no machine's.
const VolumePrefix = "vol_"

// MaxVolumeGB is the largest file that ext4 holds, rounded down.
const MaxVolumeGB = 16_000

// Volume is a file system of a fixed size on one host. At most one machine has it.
type Volume struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	App    string `json:"app"`
	Region string `json:"region"`
	Host   string `json:"host"`
	SizeGB int    `json:"size_gb"`
	// State is Creating, Created, Destroying or Destroyed.
	State     State     `json:"state"`
	CreatedAt time.Time `json:"created_at"`
}

var volumeNamePattern = boundedPattern{regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_-]*$`), 63}

// CheckVolume refuses a name or a size that no volume can have.
func CheckVolume(name string, sizeGB int) error {
	if !volumeNamePattern.MatchString(name) {
		return Errorf(ErrInvalid, "volume name %q is not valid: use 1 to 63 letters, digits, underscores and hyphens", name)
	}
	if sizeGB < 1 || sizeGB > MaxVolumeGB {
		return Errorf(ErrInvalid, "a volume has from 1 to %d GB, not %d", MaxVolumeGB, sizeGB)
	}
	return nil
}

// Mount puts a volume into a machine.
type Mount struct {
	// Volume is the volume's id. A config file has only Name, and a deploy chooses the volume.
	Volume string `json:"volume"`
	Name   string `json:"name,omitempty"`
	Path   string `json:"path"`
	// SizeGB is the size of the volumes that deploys create for the mount.
	SizeGB int `json:"size_gb,omitempty"`
}

// Mount returns the machine's mount, or the zero Mount.
func (c *Config) Mount() Mount {
	if len(c.Mounts) == 0 {
		return Mount{}
	}
	return c.Mounts[0]
}

func (c *Config) validateMounts() error {
	if len(c.Mounts) == 0 {
		return nil
	}
	at := c.Mount().Path
	top, _, _ := strings.Cut(strings.TrimPrefix(path.Clean(at), "/"), "/")
	switch {
	case len(c.Mounts) > 1:
		return fmt.Errorf("the machine has %d mounts: it can have one", len(c.Mounts))
	case c.Wake.Template:
		return errors.New("a machine with a volume cannot start from a template, which would hold another volume's data: remove template from [wake]")
	case c.IsStandby():
		return errors.New("a standby cannot have a volume, since it would not have its primary's data")
	case !path.IsAbs(at) || strings.Contains(at, "\x00"):
		return fmt.Errorf("a volume cannot be mounted at %q: give an absolute path, such as /data", at)
	case top == "" || top == "proc" || top == "sys" || top == "dev" || path.Clean(at) == "/etc":
		return fmt.Errorf("a volume cannot be mounted at %q, which the machine needs: choose a path such as /data", at)
	}
	return nil
}
