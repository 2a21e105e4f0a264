package hostd

import (
	"cmp"
	"net/netip"

	"rouse/hostd/internal/drivers/driver"
	"rouse/internal/model/imageref"
	"rouse/internal/model/machine"
)

// FakeDriver stands in for every real driver, and for image registries, in tests. Package
// hostdtest has the only implementation, and the methods may change with any release.
type FakeDriver interface {
	driver.Driver
	// PinImage returns the name of a registry's image with a digest.
	PinImage(image string) string
}

// fakeSubnet holds the addresses of fake containers and VMs. Nothing is sent to them.
var fakeSubnet = netip.MustParsePrefix("198.18.0.0/16")

// useFakeDriver replaces openDrivers. It sets up no network, firewall or private listener.
func (h *Host) useFakeDriver() {
	h.drivers.subnet = cmp.Or(h.drivers.subnet, fakeSubnet)
	h.drivers.byName = map[machine.Driver]driver.Driver{}
	for _, name := range h.opts.Node.Drivers {
		h.drivers.byName[name] = h.opts.FakeDriver
	}
}

// isFakeImage reports whether the fake driver stands in for the image's registry.
func (h *Host) isFakeImage(image string) bool {
	return h.opts.FakeDriver != nil && imageref.InRegistry(image)
}
