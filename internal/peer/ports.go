package peer

import (
	"context"
	"net"
	"net/netip"
)

// Port is an offset from the port of a node's --bind address.
type Port uint16

// The cluster's ports. Gossip uses UDP too, and the fourth port is reserved.
const (
	GossipPort Port = iota
	RequestPort
	ControlPort
	Ports = 4
)

// Of returns the port's address on the node whose ports begin at base.
func (p Port) Of(base netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(base.Addr(), base.Port()+uint16(p))
}

// Dialer returns a dialer whose connections come from the node's own address,
// which is the one that firewalls between nodes let through.
func Dialer(bind netip.AddrPort) *net.Dialer {
	if !bind.IsValid() || bind.Addr().IsUnspecified() {
		return &net.Dialer{}
	}
	return &net.Dialer{LocalAddr: &net.TCPAddr{IP: bind.Addr().AsSlice()}, Control: sharePorts}
}

// Until returns conn, which is also closed when ctx ends.
func Until(ctx context.Context, conn net.Conn) net.Conn {
	return &boundConn{conn, context.AfterFunc(ctx, func() { conn.Close() })}
}

type boundConn struct {
	net.Conn
	unbind func() bool
}

func (c *boundConn) Close() error {
	c.unbind()
	return c.Conn.Close()
}
