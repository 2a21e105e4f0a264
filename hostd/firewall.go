package hostd

import (
	"net/netip"
	"time"
)

// firewallCheckInterval bounds how long machines go without their firewall after something else
// has reloaded the server's rules.
const firewallCheckInterval = time.Second

// firewall is the packet filter around a host's containers and VMs. Package network implements it.
type firewall interface {
	// Block replaces the ports of other servers that machines may not reach.
	Block(blocked []netip.AddrPort) error
	// Repair writes the rules again if they have gone, and reports whether they had.
	Repair() (bool, error)
	// Close leaves the rules in place if keep is set.
	Close(keep bool) error
}

// SetBlockedPorts keeps containers and VMs from reaching some ports of other servers. Each call
// replaces the previous call's list.
func (h *Host) SetBlockedPorts(blocked []netip.AddrPort) error {
	if h.drivers.firewall == nil {
		return nil
	}
	if !h.tasks.Enter() {
		return nil
	}
	defer h.tasks.Leave()
	return h.drivers.firewall.Block(blocked)
}

func (h *Host) repairFirewall() {
	repaired, err := h.drivers.firewall.Repair()
	if err != nil {
		h.opts.Logger.Error("the machines' firewall could not be repaired", "error", err)
	} else if repaired {
		h.opts.Logger.Warn("something removed the machines' firewall, and it was written again")
	}
}
