package appconfig

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"rouse/internal/machine"
	"rouse/internal/tomlfile"
)

// FileNames are the names under which a config is found, the preferred first.
var FileNames = []string{"rouse.toml", "fly.toml"}

// ErrNoFile means that a directory has no config.
var ErrNoFile = errors.New("no rouse.toml or fly.toml")

// App is a config that has been read and checked.
type App struct {
	Name   string
	Region string
	Build  Build
	// Groups is sorted by name.
	Groups []Group
	// Warnings has a line for each key that was ignored.
	Warnings []string
}

// Build says where the app's image comes from. With neither of the first two, it is
// the Dockerfile in the app's directory, or else the directory itself.
type Build struct {
	Image, Dockerfile, Target string
	Args                      map[string]string
}

// Group is a process group. Its Config lacks only the image and the volume's id.
type Group struct {
	Name   string
	Config machine.Config
}

// Overrides replace what a file says, where they are set.
type Overrides struct{ Name, Region string }

// Find returns the path of the config in dir.
func Find(dir string) (string, error) {
	for _, name := range FileNames {
		if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
			return filepath.Join(dir, name), nil
		}
	}
	return "", fmt.Errorf("%w in %s: write one with `rouse init`", ErrNoFile, dir)
}

// Name returns the app's name from a config, whatever else is wrong with it.
func Name(path string) (string, error) {
	f, _, err := tomlfile.Read[struct {
		App string `toml:"app"`
	}](path)
	return f.App, err
}

// Load reads and checks the config at path.
func Load(path string, overrides Overrides) (*App, error) {
	f, unused, err := tomlfile.Read[file](path)
	if err != nil {
		return nil, err
	}
	var unusedInMounts []tomlfile.Key
	if f.mounts, unusedInMounts, err = readMounts(path); err != nil {
		return nil, err
	}
	var warnings []string
	for _, key := range append(slices.DeleteFunc(unused, isMountKey), unusedInMounts...) {
		if reason, refused := unsupported[key.Path[0]]; refused {
			return nil, fmt.Errorf("%s:%d: [%s] is not supported: %s", path, key.Line, key.Path[0], reason)
		}
		warnings = append(warnings, fmt.Sprintf("%s:%d: %s is ignored: it is unknown or not supported", path, key.Line, key))
	}
	app, err := f.toApp(overrides)
	if err != nil {
		for _, warning := range warnings { // a misspelt key may be the cause
			err = fmt.Errorf("%w\n%s", err, warning)
		}
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, warning := range f.warnings {
		warnings = append(warnings, path+": "+warning)
	}
	app.Warnings = warnings
	return app, nil
}

// An app would lack its files if these were ignored.
var unsupported = map[string]string{
	"files": "put the files in the app's directory or image",
}
