package microvm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"rouse/hostd/internal/drivers/agent"
	"rouse/hostd/internal/drivers/driver"
	"rouse/hostd/internal/drivers/guest"
	"rouse/internal/model/channel"
)

// relayChannel passes one of the node's channels on to the guest. It goes through the supervisor, which alone has the token.
func (v *vm) relayChannel(node net.Conn) {
	defer node.Close()
	ctx, cancel := context.WithTimeout(context.Background(), restoreTimeout)
	defer cancel()
	inside, err := v.dialAgent(ctx)
	if err == nil {
		v.channels.Store(inside, nil)
		defer v.channels.Delete(inside)
		agent.Splice(node, inside)
		return
	}
	frames := channel.NewConn(node)
	_, _ = frames.ReceiveRequest() // a close with the request unread would discard the answer
	_ = frames.Fail(err)
}

// closeChannels precedes a snapshot. The guest would otherwise wake with commands whose clients it takes to be still there.
func (v *vm) closeChannels() {
	for conn := range v.channels.Range {
		conn.(net.Conn).Close()
	}
}

func (v *vm) dialAgent(ctx context.Context) (net.Conn, error) {
	addr := netip.AddrPortFrom(v.Resources.Endpoint.IP, guest.ChannelPort)
	conn, err := new(net.Dialer).DialTCP(ctx, "tcp4", netip.AddrPort{}, addr)
	if errors.Is(err, syscall.ECONNREFUSED) { // the init is from a snapshot of release 1.0.0
		return nil, driver.ErrNoAgent
	}
	if err != nil {
		return nil, fmt.Errorf("the VM does not answer: %w", err)
	}
	_ = conn.SetLinger(0) // a close leaves nothing to send to a VM that may be asleep
	if _, err := conn.Write(v.token); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}
