//go:build !linux

package socket

import (
	"io"
	"net"
	"syscall"
)

type direct struct{ io.ReadWriter }

func newDirect(net.Conn, syscall.RawConn) *direct { return nil }
func (*direct) ask([]byte) int                    { return 0 }
func (*direct) quiet() bool                       { return false }
