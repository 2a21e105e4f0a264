package network

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"runtime"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"rouse/hostd/internal/net/iface"
)

// namespace is a network namespace with one interface, to the server. Only this process's descriptors
// keep it, so the kernel removes it, with the interface and its route, however the process ends.
type namespace struct {
	handle netns.NsHandle
	// Endpoint has the namespace's address, and the name and address of the server's end.
	Endpoint
}

// inNamespace runs work on a thread that enter has moved to another namespace.
func inNamespace(enter, work func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		home, err := netns.Get()
		if err != nil {
			runtime.UnlockOSThread()
			result <- err
			return
		}
		defer func() { _ = home.Close() }()
		if err = enter(); err == nil {
			err = work()
		}
		if netns.Set(home) == nil { // otherwise the thread ends with the goroutine
			runtime.UnlockOSThread()
		}
		result <- err
	}()
	return <-result
}

// InNewNamespace runs work in a network namespace that has only a loopback, and ends with its last user.
func InNewNamespace(work func() error) error {
	return inNamespace(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, work)
}

// do runs work in the namespace. A socket that work opens stays there.
func (n *namespace) do(work func() error) error {
	return inNamespace(func() error { return netns.Set(n.handle) }, work)
}

// newNamespace makes a namespace behind an interface in a group. The server forwards what arrives on that interface.
func newNamespace(e Endpoint, group uint32) (*namespace, error) {
	n := &namespace{Endpoint: e}
	err := InNewNamespace(func() (err error) {
		n.handle, err = netns.Get()
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("make a network namespace: %w", err)
	}
	if err := n.connect(group); err != nil {
		return nil, errors.Join(fmt.Errorf("add the interface %s: %w", e.Name, err), n.close())
	}
	return n, nil
}

func (n *namespace) connect(group uint32) error {
	if err := n.Remove(); err != nil { // the kernel takes a moment to remove that of a process that was killed
		return err
	}
	pair := n.veth(n.handle)
	pair.Group = group
	if err := netlink.LinkAdd(pair); err != nil {
		return err
	}
	err := cmp.Or(
		iface.Configure(&netlink.Handle{}, pair, n.Gateway, n.IP),
		n.do(func() error { return iface.ConfigureMachine(&netlink.Handle{}, n.IP, n.Gateway) }),
	)
	if err == nil && sysctl(forwardingOf(n.Name)) == "0" {
		err = os.WriteFile(forwardingOf(n.Name), []byte(forMachines), 0)
	}
	if err == nil {
		_, err = netlink.LinkByName(n.Name) // as in AddVeth
	}
	return err
}

// isRoutedFrom reports whether the server sends another namespace's packets for this one to this one.
// A rule of policy routing, such as a VPN's, could send them out of the server instead.
func (n *namespace) isRoutedFrom(other *namespace) bool {
	routes, err := netlink.RouteGetWithOptions(n.IP.AsSlice(), &netlink.RouteGetOptions{Iif: other.Name, SrcAddr: other.IP.AsSlice()})
	link, linkErr := netlink.LinkByName(n.Name)
	return err == nil && linkErr == nil && len(routes) == 1 && routes[0].LinkIndex == link.Attrs().Index
}

func (n *namespace) at(port uint16) netip.AddrPort { return netip.AddrPortFrom(n.IP, port) }

func (n *namespace) close() error { return errors.Join(n.Remove(), n.handle.Close()) }

// isLocal reports whether the server has an address, so that packets for it stay on the server.
func isLocal(ip netip.Addr) bool {
	routes, err := netlink.RouteGet(ip.AsSlice())
	return err == nil && len(routes) == 1 && routes[0].Type == unix.RTN_LOCAL
}
