package machine

import (
	"cmp"
	"fmt"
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

// Holds returns what a machine of this size takes in a state. A suspended one
// keeps the memory that it has not freed, and one between restarts keeps its place.
func (g Guest) Holds(state State, freedMB int) Resources {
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

// Beyond returns how much r has that other lacks, which is never negative.
func (r Resources) Beyond(other Resources) Resources {
	return Resources{max(r.MemoryMB-other.MemoryMB, 0), max(r.MilliCPUs-other.MilliCPUs, 0)}
}

// Covers reports whether need fits in r.
func (r Resources) Covers(need Resources) bool { return need.Beyond(r) == Resources{} }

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
