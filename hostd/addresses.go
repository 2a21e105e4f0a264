package hostd

import (
	"fmt"
	"net/netip"
)

// assignAddress returns the machine's private address, with the subnet's prefix length. The first
// call chooses the address, and the machine keeps it for good.
func (m *machineActor) assignAddress() (netip.Prefix, error) {
	h := m.host
	h.mu.Lock()
	defer h.mu.Unlock()
	if !m.address.IsValid() {
		address, found := h.nextFreeAddressLocked()
		if !found {
			return netip.Prefix{}, h.errNoRoom(fmt.Sprintf("has no free address in %s", h.drivers.subnet))
		}
		m.address = address
		h.addresses[address] = m.spec.ID
	}
	return netip.PrefixFrom(m.address, h.drivers.subnet.Bits()), nil
}

// nextFreeAddressLocked searches from the address that was assigned last, so that a freed
// address is not reused at once. It skips the subnet's own, the host's and the broadcast address.
func (h *Host) nextFreeAddressLocked() (netip.Addr, bool) {
	subnet := h.drivers.subnet
	hostAddress := subnet.Addr().Next()
	size := 1 << (32 - subnet.Bits())
	for range size {
		h.lastAddress = h.lastAddress.Next()
		if !subnet.Contains(h.lastAddress) || !subnet.Contains(h.lastAddress.Next()) {
			h.lastAddress = hostAddress.Next()
		}
		if h.addresses[h.lastAddress] == "" {
			return h.lastAddress, true
		}
	}
	return netip.Addr{}, false
}

// machineAt returns the id of the machine that has a private address, or "".
func (h *Host) machineAt(ip netip.Addr) string {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.addresses[ip.Unmap()]
}
