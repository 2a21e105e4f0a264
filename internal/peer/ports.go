package peer

import (
	"context"
	"net"
	"net/netip"
)

// Port is an offset from the port of a node's --bind address.
type Port uint16

// A node's ports. Gossip and heartbeats use UDP as well as TCP, and the mesh uses only UDP.
const (
	GossipPort Port = iota
	RequestPort
	ControlPort
	MeshPort
	Ports = 4
)

// Of returns the port's address on the node whose ports begin at base.
func (p Port) Of(base netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(base.Addr(), base.Port()+uint16(p))
}

// Dialer returns a dialer whose connections come from the node's own address, which is the
// address that firewalls between nodes allow. An address in the mesh has a zone, which also
// binds the connections to the mesh's interface.
func Dialer(bind netip.AddrPort) *net.Dialer {
	if !bind.IsValid() || bind.Addr().IsUnspecified() {
		return &net.Dialer{}
	}
	return &net.Dialer{LocalAddr: net.TCPAddrFromAddrPort(netip.AddrPortFrom(bind.Addr(), 0)), Control: sharePorts}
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
