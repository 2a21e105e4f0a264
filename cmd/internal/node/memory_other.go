//go:build !linux

package node

// defaultMemoryMB is nominal: machines run only on Linux.
func defaultMemoryMB() int { return 1024 }
