// Package iface configures the two ends of the virtual interface between a host and a machine.
// Each end has one address and a permanent entry for the other's hardware address, since an
// ARP request to a VM that is still being restored would cost a second.
package iface

import (
	"cmp"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
)

// MachineInterface is the name of a machine's own interface.
const MachineInterface = "eth0"

// MAC returns the hardware address of whichever end has ip.
func MAC(ip netip.Addr) net.HardwareAddr { return append([]byte{0x02, 0x72}, ip.AsSlice()...) }

// Configure gives an interface its address and its peer, and brings it up.
func Configure(h *netlink.Handle, end netlink.Link, own, peer netip.Addr) error {
	single := func(ip netip.Addr) *net.IPNet { return &net.IPNet{IP: ip.AsSlice(), Mask: net.CIDRMask(32, 32)} }
	return cmp.Or(
		h.AddrAdd(end, &netlink.Addr{IPNet: single(own), Peer: single(peer)}),
		h.LinkSetUp(end),
		SetNeighbor(h, end, peer),
	)
}

// SetNeighbor tells an interface its peer's hardware address, for good.
func SetNeighbor(h *netlink.Handle, end netlink.Link, peer netip.Addr) error {
	return h.NeighSet(&netlink.Neigh{
		LinkIndex:    end.Attrs().Index,
		State:        netlink.NUD_PERMANENT,
		IP:           peer.AsSlice(),
		HardwareAddr: MAC(peer),
	})
}

// ConfigureMachine sets up all of a machine's network, in h's namespace.
func ConfigureMachine(h *netlink.Handle, ip, gateway netip.Addr) error {
	loopback, loopbackErr := h.LinkByName("lo")
	end, endErr := h.LinkByName(MachineInterface)
	if err := cmp.Or(loopbackErr, endErr); err != nil {
		return err
	}
	return cmp.Or(h.LinkSetUp(loopback), Configure(h, end, ip, gateway),
		h.RouteAdd(&netlink.Route{LinkIndex: end.Attrs().Index, Gw: gateway.AsSlice()}))
}
