package appconfig

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"rouse/internal/machine"
)

type vm struct {
	Size      string   `toml:"size"`
	CPUKind   string   `toml:"cpu_kind"`
	CPUs      *int     `toml:"cpus"`
	Memory    memory   `toml:"memory"`
	MemoryMB  *int     `toml:"memory_mb"`
	Processes []string `toml:"processes"`
}

// memory is a number of MB, or has a unit.
type memory struct{ mb int }

var memoryPattern = regexp.MustCompile(`^(\d{1,8}(?:\.\d+)?) ?(?:([mg])i?b?)?$`)

func (m *memory) UnmarshalText(text []byte) error {
	if match := memoryPattern.FindStringSubmatch(strings.ToLower(string(text))); match != nil {
		amount, _ := strconv.ParseFloat(match[1], 64)
		if m.mb = int(amount); match[2] == "g" {
			m.mb = int(amount * 1024)
		}
	}
	if m.mb < 1 {
		return fmt.Errorf(`%q is not an amount of memory: write it like "512mb" or "2gb"`, text)
	}
	return nil
}

var sizePattern = regexp.MustCompile(`^(?:(shared)-cpu|(performance))-([1-9]\d?)x$`)

// guestFor prefers an entry that names the group to one that names none.
func (f *file) guestFor(group string) (machine.Guest, error) {
	i := slices.IndexFunc(f.VM, func(v vm) bool { return slices.Contains(v.Processes, group) })
	if i < 0 {
		i = slices.IndexFunc(f.VM, func(v vm) bool { return len(v.Processes) == 0 })
	}
	if i < 0 {
		return machine.Guest{}, nil
	}
	return f.VM[i].guest()
}

func (v *vm) guest() (size machine.Guest, err error) {
	if v.CPUs != nil && *v.CPUs < 1 || v.MemoryMB != nil && *v.MemoryMB < 1 {
		return size, errors.New("cpus and memory_mb in [[vm]] must be 1 or more")
	}
	if match := sizePattern.FindStringSubmatch(v.Size); match != nil {
		size.CPUKind = match[1] + match[2]
		size.CPUs, _ = strconv.Atoi(match[3])
		size.MemoryMB = size.CPUs * map[string]int{"shared": 256, "performance": 2048}[size.CPUKind]
	} else if v.Size != "" {
		return size, fmt.Errorf(`size %q in [[vm]] is unknown: write it like "shared-cpu-1x" or "performance-2x"`, v.Size)
	}
	return machine.Guest{
		CPUKind: cmp.Or(v.CPUKind, size.CPUKind), CPUs: cmp.Or(orZero(v.CPUs), size.CPUs),
		MemoryMB: cmp.Or(orZero(v.MemoryMB), v.Memory.mb, size.MemoryMB),
	}, nil
}
