package proctree

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"time"
)

// Tick is the unit of the times in /proc, on every Linux.
const Tick = 10 * time.Millisecond

// Times is a process's processor time, that of the children it has reaped, and how long after the kernel's boot it began.
type Times struct{ Own, Reaped, Start time.Duration }

// TimesOf returns zero for a process that has gone.
func TimesOf(pid int) Times {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	field := func(number int) time.Duration { // as proc(5) numbers them
		if len(fields) < number-2 {
			return 0
		}
		ticks, _ := strconv.ParseInt(string(fields[number-3]), 10, 64)
		return time.Duration(ticks) * Tick
	}
	return Times{Own: field(14) + field(15), Reaped: field(16) + field(17), Start: field(22)}
}

// Usage returns the memory and the processor time of root's descendants. Memory that processes share counts once.
func Usage(root int) (memoryBytes int64, cpu time.Duration) {
	cpu = TimesOf(root).Reaped
	for _, pid := range Descendants(root) {
		times := TimesOf(pid)
		cpu += times.Own + times.Reaped
		memoryBytes += Amount("/proc/"+strconv.Itoa(pid)+"/smaps_rollup", "Pss")
	}
	return memoryBytes, cpu
}

// Amount returns, in bytes, a line such as "MemTotal:  1024 kB" of a file in /proc. It is zero if there is none.
func Amount(path, name string) int64 {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) == 3 && fields[0] == name+":" {
			kilobytes, _ := strconv.ParseInt(fields[1], 10, 64)
			return kilobytes << 10
		}
	}
	return 0
}
