package cgroup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"rouse/internal/model/machine"
)

// Group is one run's cgroup. It is stored with its paths, since the next daemon may run in another cgroup.
type Group struct {
	V2 bool `json:"v2,omitempty"`
	// Name is the group as runc takes it.
	Name string            `json:"name"`
	Dirs map[string]string `json:"dirs"`
}

func (g Group) dir(controller string) string {
	if g.V2 {
		return g.Dirs[unified]
	}
	return g.Dirs[controller]
}

// byVersion picks a name by the hierarchy's version.
func (g Group) byVersion(v1, v2 string) string {
	if g.V2 {
		return v2
	}
	return v1
}

// CPUPeriod is the period of a CPU quota, in microseconds.
const CPUPeriod = 100_000

// CPULimits returns a machine's CPU weight, in proportion to what it reserves on its host, and
// the quota that caps it at its number of CPUs.
func CPULimits(size machine.Guest) (shares uint64, quota int64) {
	return min(uint64(size.Needs().MilliCPUs)*1024/1000, 262_144), int64(cmp.Or(size.CPUs, 1)) * CPUPeriod
}

// AddWithCPUWeight moves a process into the group, with its machine's CPU weight. It sets no
// other limit, since it is for a VMM, whose guest can use no more than it was given.
func (g Group) AddWithCPUWeight(pid int, size machine.Guest) error {
	shares, _ := CPULimits(size)
	if g.V2 {
		shares = 1 + shares*9999/262_144 // as runc converts them
	}
	dir := g.dir("cpu")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return cmp.Or(
		write(dir, g.byVersion("cpu.shares", "cpu.weight"), fmt.Sprint(shares)),
		write(dir, "cgroup.procs", strconv.Itoa(pid)),
	)
}

// Freeze returns once no process of the group runs.
func (g Group) Freeze(ctx context.Context) error {
	for {
		// v1 can stall on a process that forks, unless it is asked again.
		if err := write(g.dir("freezer"), g.byVersion("freezer.state", "cgroup.freeze"), g.byVersion("FROZEN", "1")); err != nil {
			return err
		}
		if read(g.dir("freezer"), "freezer.state") == "FROZEN" || g.count("freezer", "cgroup.events", "frozen") == 1 {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("the machine's processes did not freeze: %w", ctx.Err())
		case <-time.After(time.Millisecond):
		}
	}
}

// Frozen reports whether the group was last told to freeze.
func (g Group) Frozen() bool {
	state := read(g.dir("freezer"), g.byVersion("freezer.state", "cgroup.freeze"))
	return state == "1" || strings.HasPrefix(state, "FR")
}

// Thaw lets a frozen group run. It does nothing to a group that has gone.
func (g Group) Thaw() error {
	err := write(g.dir("freezer"), g.byVersion("freezer.state", "cgroup.freeze"), g.byVersion("THAWED", "0"))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENODEV) {
		return nil
	}
	return err
}

// PageOut moves a frozen group's memory to swap, if the server has any. It stops when cancel is closed.
func (g Group) PageOut(cancel <-chan struct{}) {
	var info syscall.Sysinfo_t
	if syscall.Sysinfo(&info) != nil || info.Freeswap == 0 {
		return
	}
	if !g.V2 {
		_ = write(g.dir("memory"), "memory.force_empty", "0") // ResidentMB tells what stayed
		return
	}
	for range g.ResidentMB() {
		select {
		case <-cancel:
			return
		default:
		}
		if write(g.dir("memory"), "memory.reclaim", "1M") != nil {
			return
		}
	}
}

// ResidentMB returns the memory that the group has now.
func (g Group) ResidentMB() int {
	bytes, _ := strconv.Atoi(read(g.dir("memory"), g.byVersion("memory.usage_in_bytes", "memory.current")))
	return (bytes + 1<<20 - 1) >> 20
}

// WorkingSet returns the group's memory in bytes, without the cached files that it has not lately used.
func (g Group) WorkingSet() int64 {
	bytes, _ := strconv.Atoi(read(g.dir("memory"), g.byVersion("memory.usage_in_bytes", "memory.current")))
	return int64(max(bytes-g.count("memory", "memory.stat", g.byVersion("total_inactive_file", "inactive_file")), 0))
}

// CPUTime returns the processor time of all that has run in the group.
func (g Group) CPUTime() time.Duration {
	if g.V2 {
		return time.Duration(g.count("cpu", "cpu.stat", "usage_usec")) * time.Microsecond
	}
	nanoseconds, _ := strconv.Atoi(read(g.dir("cpuacct"), "cpuacct.usage"))
	return time.Duration(nanoseconds)
}

// OOMKills counts the processes that the kernel has killed for memory.
func (g Group) OOMKills() int {
	return g.count("memory", g.byVersion("memory.oom_control", "memory.events"), "oom_kill")
}

func (g Group) count(controller, file, key string) (n int) {
	for line := range strings.Lines(read(g.dir(controller), file)) {
		if value, ok := strings.CutPrefix(line, key+" "); ok {
			n, _ = strconv.Atoi(strings.TrimSpace(value))
		}
	}
	return n
}

// Remove kills what is left in the group, and deletes it.
func (g Group) Remove() error {
	deadline := time.Now().Add(10 * time.Second)
	for _, dir := range g.Dirs {
		for {
			err := syscall.Rmdir(dir)
			if err == nil || errors.Is(err, fs.ErrNotExist) {
				break
			}
			if !errors.Is(err, syscall.EBUSY) || time.Now().After(deadline) {
				return fmt.Errorf("remove the cgroup %s: %w", dir, err)
			}
			for _, text := range strings.Fields(read(dir, "cgroup.procs")) {
				if pid, _ := strconv.Atoi(text); pid > 0 {
					_ = syscall.Kill(pid, syscall.SIGKILL) // it may have exited
				}
			}
			_ = g.Thaw() // on v1 a frozen process does not die; if the thaw fails, so does the removal
			time.Sleep(time.Millisecond)
		}
	}
	return nil
}
