// Package prereq looks for what drivers need of a server, and says how to get it.
package prereq

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"rouse/internal/model/machine"
)

// Path finds a program, also where a PATH without sbin would not.
func Path(name string) (string, error) {
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return filepath.Abs(path)
		}
	}
	return "", fmt.Errorf("%s is not in PATH", name)
}

// Of returns the finding for a need, which err says is not met.
func Of(need, found string, err error, fix string) machine.Finding {
	if err != nil {
		return machine.Finding{Need: need, Found: err.Error(), Fix: fix}
	}
	return machine.Finding{Need: need, Found: found}
}

// Optional marks a need that a driver can do without.
func Optional(f machine.Finding) machine.Finding {
	f.Optional = true
	return f
}

// Program returns the finding for a program.
func Program(name, fix string) machine.Finding {
	path, err := Path(name)
	return Of(name, path, err, fix)
}

// Device returns the finding for a device that has to open.
func Device(path, fix string) machine.Finding {
	device, err := os.OpenFile(path, os.O_RDWR, 0)
	if err == nil {
		device.Close()
	}
	return Of(path, "opens", err, fix)
}

// Root returns the finding for the user.
func Root() machine.Finding {
	var err error
	if uid := os.Geteuid(); uid != 0 {
		err = fmt.Errorf("this is user %d", uid)
	}
	return Of("root", "yes", err, "run the node as root")
}

// Unmet returns an error that names every finding which blocks.
func Unmet(findings []machine.Finding) (err error) {
	for _, f := range findings {
		if f.Blocks() {
			err = errors.Join(err, fmt.Errorf("the %s driver needs %s (%s): %s", f.Driver, f.Need, f.Found, f.Fix))
		}
	}
	return err
}
