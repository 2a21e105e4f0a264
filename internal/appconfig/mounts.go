package appconfig

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"rouse/internal/machine"
	"rouse/internal/tomlfile"
)

type mount struct {
	Source      string    `toml:"source"`
	Destination string    `toml:"destination"`
	InitialSize gigabytes `toml:"initial_size"`
	Processes   []string  `toml:"processes"`
}

// gigabytes is a number of GB, or has a unit. It is rounded up.
type gigabytes struct{ count int }

var gigabytesPattern = regexp.MustCompile(`^(\d{1,8}(?:\.\d+)?) ?(?:([mgt])i?b?)?$`)

func (g *gigabytes) UnmarshalText(text []byte) error {
	if match := gigabytesPattern.FindStringSubmatch(strings.ToLower(string(text))); match != nil {
		amount, _ := strconv.ParseFloat(match[1], 64)
		g.count = int(math.Ceil(amount * map[string]float64{"m": 1.0 / 1024, "": 1, "g": 1, "t": 1024}[match[2]]))
	}
	if g.count < 1 {
		return fmt.Errorf(`%q is not a size: write it like "10gb"`, text)
	}
	return nil
}

func isMountKey(key tomlfile.Key) bool { return key.Path[0] == "mounts" || key.Path[0] == "mount" }

type mountTables[T []mount | *mount] struct {
	Mounts T `toml:"mounts"`
	Mount  T `toml:"mount"`
}

// readMounts takes [mounts] and [[mounts]] alike, which no one type can.
func readMounts(path string) (mounts []mount, unused []tomlfile.Key, err error) {
	many, unused, err := tomlfile.Read[mountTables[[]mount]](path)
	if mounts = slices.Concat(many.Mounts, many.Mount); err != nil && strings.Contains(err.Error(), "[[double brackets]]") {
		var one mountTables[*mount]
		if one, unused, err = tomlfile.Read[mountTables[*mount]](path); cmp.Or(one.Mounts, one.Mount) != nil {
			mounts = []mount{*cmp.Or(one.Mounts, one.Mount)}
		}
	}
	return mounts, slices.DeleteFunc(unused, func(key tomlfile.Key) bool { return !isMountKey(key) }), err
}

func (f *file) mountsFor(group string) (mounts []machine.Mount, err error) {
	for _, m := range f.mounts {
		if m.Source == "" || m.Destination == "" {
			return nil, errors.New(`[mounts] needs both a source and a destination, such as source = "data" and destination = "/data"`)
		}
		size := cmp.Or(m.InitialSize.count, 1)
		if err := machine.CheckVolume(m.Source, size); err != nil {
			return nil, err
		}
		if f.covers(m.Processes, group) {
			mounts = append(mounts, machine.Mount{Name: m.Source, Path: m.Destination, SizeGB: size})
		}
	}
	return mounts, nil
}
