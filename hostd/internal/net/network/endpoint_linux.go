// Package network connects machines to their host. Each has a routed link of its
// own, so all its traffic meets the host's firewall: see Firewall.
package network

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"rouse/hostd/internal/net/iface"
)

// Endpoint is a machine's place on the network. Its link lasts for one run.
type Endpoint struct {
	// Name is that of the host's end.
	Name    string     `json:"name"`
	IP      netip.Addr `json:"ip"`
	Gateway netip.Addr `json:"gateway"`
}

// NewEndpoint returns the port of a machine that has an address in a subnet.
func NewEndpoint(id string, ip netip.Prefix) Endpoint {
	return Endpoint{Name: "r" + id, IP: ip.Addr(), Gateway: ip.Masked().Addr().Next()}
}

// interfaceGroup marks the links of one node for its firewall, which so needs no rule for each.
func interfaceGroup(gateway netip.Addr) uint32 {
	return binary.BigEndian.Uint32(gateway.AsSlice()) >> 1
}

// AddVeth links the host with the network namespace of a process.
func (p Endpoint) AddVeth(pid int) error {
	namespace, err := netns.GetFromPid(pid)
	if err != nil {
		return err
	}
	defer func() { _ = namespace.Close() }()
	inside, err := netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer inside.Close()
	pair := netlink.NewVeth(netlink.NewLinkAttrs())
	pair.HardwareAddr = iface.MAC(p.Gateway) // from birth, or udev would give it another
	pair.Name, pair.PeerName, pair.PeerHardwareAddr, pair.PeerNamespace = p.Name, iface.MachineInterface, iface.MAC(p.IP), netlink.NsFd(namespace)
	if err := p.add(pair); err != nil {
		return err
	}
	if err := iface.ConfigureMachine(inside, p.IP, p.Gateway); err != nil {
		return fmt.Errorf("set up the container's network: %w", err)
	}
	_, err = netlink.LinkByName(p.Name) // has the kernel notice the carrier now, and drop no packet
	return err
}

// AddTap makes a tap that a user may open. It outlasts those who do, so a VM finds
// the same one after a suspend.
func (p Endpoint) AddTap(uid int) error {
	return p.add(&netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: p.Name}, Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI | netlink.TUNTAP_VNET_HDR,
		Owner: uint32(uid), Group: uint32(uid),
	})
}

func (p Endpoint) add(end netlink.Link) error {
	if err := netlink.LinkAdd(end); err != nil {
		return fmt.Errorf("add the interface %s: %w", p.Name, err)
	}
	_ = os.WriteFile("/proc/sys/net/ipv6/conf/"+p.Name+"/disable_ipv6", []byte("1"), 0) // the kernel may have no IPv6
	// The group comes first: without it, the firewall would not see the link.
	err := cmp.Or(netlink.LinkSetGroup(end, int(interfaceGroup(p.Gateway))), netlink.LinkSetHardwareAddr(end, iface.MAC(p.Gateway)))
	if err == nil {
		err = iface.Configure(&netlink.Handle{}, end, p.Gateway, p.IP)
	}
	if err != nil {
		return fmt.Errorf("set up the interface %s: %w", p.Name, err)
	}
	return nil
}

// RepairTap gives the tap its hardware address back. udev replaces that of a tap which it
// saw before it had one, and a tap cannot be born with one.
func (p Endpoint) RepairTap() error {
	tap, err := netlink.LinkByName(p.Name)
	if err != nil || bytes.Equal(tap.Attrs().HardwareAddr, iface.MAC(p.Gateway)) {
		return err
	}
	return cmp.Or(netlink.LinkSetHardwareAddr(tap, iface.MAC(p.Gateway)), iface.SetNeighbor(&netlink.Handle{}, tap, p.IP))
}

// OpenTap attaches to the tap that AddTap made.
func (p Endpoint) OpenTap() (*os.File, error) {
	request, err := unix.NewIfreq(p.Name)
	if err != nil {
		return nil, err
	}
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open /dev/net/tun: %w", err)
	}
	tap := os.NewFile(uintptr(fd), p.Name)
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		tap.Close()
		return nil, fmt.Errorf("open the interface %s: %w", p.Name, err)
	}
	return tap, nil
}

// Remove deletes the link, if there is one.
func (p Endpoint) Remove() error {
	end, err := netlink.LinkByName(p.Name)
	if err == nil {
		err = netlink.LinkDel(end)
	}
	if err == nil || errors.As(err, &netlink.LinkNotFoundError{}) || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return fmt.Errorf("remove the interface %s: %w", p.Name, err)
}
