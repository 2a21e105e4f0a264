package hostd

import "net/netip"

// Fence calls SetBlockedPorts.
//
// Deprecated: Use SetBlockedPorts.
func (h *Host) Fence(closed []netip.AddrPort) error { return h.SetBlockedPorts(closed) }

// withoutDeprecated copies the deprecated options into the options that replace them.
func (o Options) withoutDeprecated() Options {
	o.DieWithParent = o.DieWithParent || o.Tethered
	return o
}
