//go:build !linux

package socket

import (
	"io"
	"net"
	"syscall"
)

type rawIO struct{ io.ReadWriter }

func newRawIO(net.Conn, syscall.RawConn) *rawIO { return nil }
func (*rawIO) sendAndAwait([]byte) int          { return 0 }
func (*rawIO) openAndEmpty() bool               { return false }
