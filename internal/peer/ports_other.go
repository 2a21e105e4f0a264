//go:build !linux

package peer

import "syscall"

func sharePorts(string, string, syscall.RawConn) error { return nil }
