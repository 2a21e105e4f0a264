package member

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/hashicorp/memberlist"

	"rouse/internal/peer"
)

// transport is memberlist's own, with connections that come from the node's
// address and end with ctx.
type transport struct {
	*memberlist.NetTransport
	bind netip.AddrPort
	ctx  context.Context
}

func (t *transport) DialTimeout(addr string, timeout time.Duration) (net.Conn, error) {
	dialer := peer.Dialer(t.bind)
	dialer.Timeout = timeout
	conn, err := dialer.DialContext(t.ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	return peer.Until(t.ctx, conn), nil
}

func (t *transport) DialAddressTimeout(addr memberlist.Address, timeout time.Duration) (net.Conn, error) {
	return t.DialTimeout(addr.Addr, timeout)
}
