package node

import "syscall"

// defaultMemoryMB leaves a tenth of the server's memory to everything else.
func defaultMemoryMB() int {
	var info syscall.Sysinfo_t
	_ = syscall.Sysinfo(&info)                                           // it fails only for a bad pointer
	return int(uint64(info.Totalram) * uint64(info.Unit) >> 20 * 9 / 10) //nolint:unconvert // they are narrower on 32-bit systems
}
