package hostd

import (
	"fmt"
	"net"
	"net/netip"
	"time"

	"rouse/hostd/internal/drivers/driver"
	"rouse/internal/model/machine"
)

// Sandboxes configures the drivers that isolate machines.
type Sandboxes struct {
	// Subnet holds the machines' addresses. If it is not set, the host chooses one.
	Subnet netip.Prefix
	// Resolvers are the machines' name servers, by default the server's own.
	Resolvers []netip.Addr
	// Visitors has the only ports of the server that machines may reach.
	Visitors []netip.AddrPort
	// Kernel is the VMs' kernel, by default the newest in /boot.
	Kernel string
	// Accel is "kvm" or "tcg" to keep QEMU from choosing.
	Accel string
	// SnapshotMBps, if set, caps how fast each VM's memory is written out.
	SnapshotMBps int
}

// firewall is the firewall around a host's machines.
type firewall interface {
	Fence(closed []netip.AddrPort) error
	Mend() (bool, error)
	Close(needed bool) error
}

// drivers is what runs a host's machines.
type drivers struct {
	byName map[machine.Driver]driver.Driver
	// subnet and fence are set if any of them isolates.
	subnet        netip.Prefix
	firewall      firewall
	closeLauncher func()
	private       []net.Listener
}

func (d *drivers) close(keepFence bool) error {
	for _, one := range d.byName {
		one.Close()
	}
	for _, listener := range d.private {
		listener.Close()
	}
	if d.closeLauncher != nil {
		d.closeLauncher()
	}
	if d.firewall == nil {
		return nil
	}
	return d.firewall.Close(keepFence)
}

// Fence keeps machines from some ports of other servers, in place of the last call's.
func (h *Host) Fence(closed []netip.AddrPort) error {
	if h.drivers.firewall == nil || !h.tasks.Enter() {
		return nil
	}
	defer h.tasks.Leave()
	return h.drivers.firewall.Fence(closed)
}

// PrivateListeners returns where the host's machines connect to reach apps by their private
// names. Identify says whose each connection is.
func (h *Host) PrivateListeners() []net.Listener { return h.drivers.private }

// firewallCheckInterval bounds how long machines are unfenced after a reload of the server's firewall.
const firewallCheckInterval = time.Second

func (h *Host) repairFirewall() {
	if mended, err := h.drivers.firewall.Mend(); err != nil {
		h.opts.Logger.Error("the machines' firewall could not be kept up", "error", err)
	} else if mended {
		h.opts.Logger.Warn("something removed the machines' firewall, and it was written again")
	}
}

func (h *Host) driverOf(spec *machine.Spec) driver.Driver { return h.drivers.byName[spec.Driver] }

// assignDriver chooses a version's driver, and gives the machine an address if that needs one.
// The address stays with the machine for good.
func (m *machineActor) assignDriver(spec *machine.Spec) error {
	h := m.host
	spec.Driver, _ = h.opts.Node.DriverFor(&spec.Config)
	if spec.Driver == machine.Process {
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	subnet := h.drivers.subnet
	// Going on from the last one keeps an address from being reused at once.
	for tries := 1 << (32 - subnet.Bits()); !m.address.IsValid(); tries-- {
		if tries == 0 {
			return h.errNoRoom(fmt.Sprintf("has no free address in %s", subnet))
		}
		h.lastAddress = h.lastAddress.Next()
		if !subnet.Contains(h.lastAddress) || !subnet.Contains(h.lastAddress.Next()) {
			h.lastAddress = subnet.Addr().Next().Next() // the first is the host's
		}
		if h.addresses[h.lastAddress] == "" {
			m.address = h.lastAddress
			h.addresses[h.lastAddress] = spec.ID
		}
	}
	spec.IP = netip.PrefixFrom(m.address, subnet.Bits())
	return nil
}
