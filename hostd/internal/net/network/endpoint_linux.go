// Package network connects machines to their host. Each machine has a routed interface of its
// own, so all its traffic passes the host's firewall: see Firewall.
package network

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"regexp"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"rouse/hostd/internal/net/iface"
)

// Endpoint is a machine's place on the network. Its interface, a veth pair or a tap, lasts for one run.
type Endpoint struct {
	// Name is the name of the interface on the host.
	Name    string     `json:"name"`
	IP      netip.Addr `json:"ip"`
	Gateway netip.Addr `json:"gateway"`
}

// NewEndpoint returns the endpoint of a machine that has an address in a subnet.
func NewEndpoint(id string, ip netip.Prefix) Endpoint {
	return Endpoint{Name: "r" + id, IP: ip.Addr(), Gateway: ip.Masked().Addr().Next()}
}

// machineInterface matches the name that NewEndpoint gives for a machine's id.
var machineInterface = regexp.MustCompile(`^r[0-9a-f]{14}$`)

// interfaceGroup marks all of one node's interfaces, so that its firewall needs no rule for each.
func interfaceGroup(gateway netip.Addr) uint32 {
	return binary.BigEndian.Uint32(gateway.AsSlice()) >> 1
}

// machineGroupBits are those of which each interfaceGroup has one, since no address begins with 0. The small numbers that operators use have none.
const machineGroupBits = 0xff000000 >> 1

// veth describes the pair that leads to a namespace.
func (e Endpoint) veth(namespace netns.NsHandle) *netlink.Veth {
	pair := netlink.NewVeth(netlink.NewLinkAttrs())
	pair.HardwareAddr = iface.MAC(e.Gateway) // set at creation, or udev would give it another
	pair.Name = e.Name
	pair.MTU = MTU() // of both ends
	pair.PeerName = iface.MachineInterface
	pair.PeerHardwareAddr = iface.MAC(e.IP)
	pair.PeerNamespace = netlink.NsFd(namespace)
	return pair
}

// AddVeth connects the host to the network namespace of a process.
func (e Endpoint) AddVeth(pid int) error {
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
	if err := e.add(e.veth(namespace)); err != nil {
		return err
	}
	if err := iface.ConfigureMachine(inside, e.IP, e.Gateway); err != nil {
		return fmt.Errorf("set up the container's network: %w", err)
	}
	_, err = netlink.LinkByName(e.Name) // makes the kernel notice the carrier now, so that it drops no packet
	return err
}

// AddTap makes a tap that a user may open. The tap outlasts the VMM, so a VM finds the same one
// after a suspend.
func (e Endpoint) AddTap(uid int) error {
	tap := &netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: e.Name},
		Mode:      netlink.TUNTAP_MODE_TAP,
		Flags:     netlink.TUNTAP_NO_PI | netlink.TUNTAP_VNET_HDR,
		Owner:     uint32(uid),
		Group:     uint32(uid),
	}
	if err := e.add(tap); err != nil {
		return err
	}
	return netlink.LinkSetMTU(tap, MTU()) // a tap cannot be created with one
}

func (e Endpoint) add(end netlink.Link) error {
	if err := netlink.LinkAdd(end); err != nil {
		return fmt.Errorf("add the interface %s: %w", e.Name, err)
	}
	_ = os.WriteFile("/proc/sys/net/ipv6/conf/"+e.Name+"/disable_ipv6", []byte("1"), 0) // the kernel may have no IPv6
	// The group comes first: without it, the firewall's rules would not match the interface.
	err := cmp.Or(netlink.LinkSetGroup(end, int(interfaceGroup(e.Gateway))), netlink.LinkSetHardwareAddr(end, iface.MAC(e.Gateway)))
	if err == nil {
		err = iface.Configure(&netlink.Handle{}, end, e.Gateway, e.IP)
	}
	if err != nil {
		return fmt.Errorf("set up the interface %s: %w", e.Name, err)
	}
	return nil
}

// RepairTap gives the tap its hardware address back. A tap cannot be created with an address,
// and udev replaces the address of one that it saw before it was set.
func (e Endpoint) RepairTap() error {
	tap, err := netlink.LinkByName(e.Name)
	if err != nil || bytes.Equal(tap.Attrs().HardwareAddr, iface.MAC(e.Gateway)) {
		return err
	}
	return cmp.Or(netlink.LinkSetHardwareAddr(tap, iface.MAC(e.Gateway)), iface.SetNeighbor(&netlink.Handle{}, tap, e.IP))
}

// OpenTap attaches to the tap that AddTap made.
func (e Endpoint) OpenTap() (*os.File, error) {
	request, err := unix.NewIfreq(e.Name)
	if err != nil {
		return nil, err
	}
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open /dev/net/tun: %w", err)
	}
	tap := os.NewFile(uintptr(fd), e.Name)
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		tap.Close()
		return nil, fmt.Errorf("open the interface %s: %w", e.Name, err)
	}
	return tap, nil
}

// Remove deletes the interface, if it exists.
func (e Endpoint) Remove() error {
	end, err := netlink.LinkByName(e.Name)
	if err == nil {
		err = netlink.LinkDel(end)
	}
	if err == nil || errors.As(err, &netlink.LinkNotFoundError{}) || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return fmt.Errorf("remove the interface %s: %w", e.Name, err)
}

// EnsureTap is AddTap, unless the tap exists. A restart of the server removes the tap of a suspended VM.
func (e Endpoint) EnsureTap(uid int) error {
	if _, err := netlink.LinkByName(e.Name); err == nil {
		return nil
	}
	return e.AddTap(uid)
}
