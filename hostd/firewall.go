package hostd

import (
	"net/netip"
	"time"

	"rouse/internal/base/tasks"
)

// firewallCheckInterval bounds how long machines go without their firewall after something else
// has reloaded the server's rules, and is the pause before a change that failed is tried again.
const firewallCheckInterval = time.Second

// firewall is the packet filter around a host's containers and VMs. Package network implements it.
type firewall interface {
	// Block replaces the ports of other servers that machines may not reach. It does nothing if they are the same.
	Block(blocked []netip.AddrPort) error
	// Repair writes the rules again if they have gone, and reports whether they had.
	Repair() (bool, error)
	// Close leaves the rules in place if keep is set. Release leaves them exactly as they are.
	Close(keep bool) error
	Release()
}

// SetBlockedPorts keeps containers and VMs from reaching some ports of other servers. Each call
// replaces the previous call's list. It does not wait for the kernel, and always returns nil: the
// host logs a failure, and tries again.
func (h *Host) SetBlockedPorts(blocked []netip.AddrPort) error {
	h.blockedPorts.Store(&blocked)
	tasks.Signal(h.firewallDue)
	return nil
}

// maintainFirewall keeps the kernel's rules as they should be, until the host closes.
func (h *Host) maintainFirewall() {
	ticker := time.NewTicker(firewallCheckInterval)
	defer ticker.Stop()
	for failing := false; ; {
		select {
		case <-h.firewallDue:
		case <-ticker.C:
			h.repairFirewall()
		case <-h.ctx.Done():
			return
		}
		if blocked := h.blockedPorts.Load(); blocked != nil {
			err := h.drivers.firewall.Block(*blocked)
			if err != nil && !failing {
				h.opts.Logger.Error("machines may reach a new node's cluster ports, until the firewall can be changed", "error", err)
			}
			failing = err != nil
		}
	}
}

func (h *Host) repairFirewall() {
	repaired, err := h.drivers.firewall.Repair()
	if err != nil {
		h.opts.Logger.Error("the machines' firewall could not be repaired", "error", err)
	} else if repaired {
		h.opts.Logger.Warn("something removed the machines' firewall, and it was written again")
	}
}
