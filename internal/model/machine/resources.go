package machine

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// A performance CPU is a whole core, and sixteen shared ones fit on a core.
const (
	milliPerCore   = 1000
	milliPerShared = milliPerCore / 16
)

// Resources is an amount of what machines take from a host.
type Resources struct {
	MemoryMB  int `json:"memory_mb"`
	MilliCPUs int `json:"milli_cpus"`
}

// Cores returns the resources of a host.
func Cores(cpus, memoryMB int) Resources { return Resources{memoryMB, cpus * milliPerCore} }

// Needs returns what a machine of this size takes while it runs.
func (g Guest) Needs() Resources {
	perCPU := milliPerShared
	if g.CPUKind == "performance" {
		perCPU = milliPerCore
	}
	return Resources{g.Memory(), cmp.Or(g.CPUs, 1) * perCPU}
}

// Reserves returns what a machine of this size reserves on its host in a state. A suspended
// machine keeps the memory that it has not freed, and one between restarts keeps everything.
func (g Guest) Reserves(state State, freedMB int) Resources {
	switch state {
	case Starting, Started, Suspending, Stopping, Restarting, Replacing, Destroying:
		return g.Needs()
	case Suspended:
		return Resources{MemoryMB: max(g.Memory()-freedMB, 0)}
	default:
		return Resources{}
	}
}

// Plus returns the sum of r and other.
func (r Resources) Plus(other Resources) Resources {
	return Resources{r.MemoryMB + other.MemoryMB, r.MilliCPUs + other.MilliCPUs}
}

// Minus returns how much r has that other lacks, which is never negative.
func (r Resources) Minus(other Resources) Resources {
	return Resources{max(r.MemoryMB-other.MemoryMB, 0), max(r.MilliCPUs-other.MilliCPUs, 0)}
}

// Covers reports whether need fits in r.
func (r Resources) Covers(need Resources) bool { return need.Minus(r) == Resources{} }

// String names the amounts that are not zero.
func (r Resources) String() string {
	var parts []string
	if r.MemoryMB != 0 {
		parts = append(parts, fmt.Sprintf("%d MB of memory", r.MemoryMB))
	}
	if r.MilliCPUs != 0 {
		parts = append(parts, fmt.Sprintf("%.3g CPUs", float64(r.MilliCPUs)/milliPerCore))
	}
	return cmp.Or(strings.Join(parts, " and "), "nothing")
}

var sizePattern = regexp.MustCompile(`^(?:(shared)-cpu|(performance))-([1-9]\d?)x$`)

// ParseSize reads one of Fly's names for a size.
func ParseSize(name string) (size Guest, err error) {
	match := sizePattern.FindStringSubmatch(name)
	if match == nil {
		return size, Errorf(ErrInvalid, `size %q is unknown: write it like "shared-cpu-1x" or "performance-2x"`, name)
	}
	size.CPUKind = match[1] + match[2]
	size.CPUs, _ = strconv.Atoi(match[3])
	size.MemoryMB = size.CPUs * map[string]int{"shared": 256, "performance": 2048}[size.CPUKind]
	return size, nil
}

// Or fills what g leaves unset from fallback.
func (g Guest) Or(fallback Guest) Guest {
	return Guest{cmp.Or(g.CPUKind, fallback.CPUKind), cmp.Or(g.CPUs, fallback.CPUs), cmp.Or(g.MemoryMB, fallback.MemoryMB)}
}

// WithDefaults returns g with every unset field at its default.
func (g Guest) WithDefaults() Guest { return g.Or(Guest{"shared", 1, g.Memory()}) }

var amountPattern = regexp.MustCompile(`^(\d{1,8}(?:\.\d+)?) ?(?:([mgt])i?b?)?$`)

// ParseAmount splits a size such as "1.5GB" into its number and its unit's first letter.
func ParseAmount(text string) (amount float64, unit string) {
	if match := amountPattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text))); match != nil {
		amount, _ = strconv.ParseFloat(match[1], 64)
		return amount, match[2]
	}
	return 0, ""
}

// ParseMemory reads a number of MB, or an amount with a binary unit.
func ParseMemory(text string) (int, error) {
	amount, unit := ParseAmount(text)
	if mb := int(amount * map[string]float64{"": 1, "m": 1, "g": 1 << 10, "t": 1 << 20}[unit]); mb > 0 {
		return mb, nil
	}
	return 0, fmt.Errorf(`%q is not an amount of memory: write it like "512mb" or "2gb"`, text)
}
