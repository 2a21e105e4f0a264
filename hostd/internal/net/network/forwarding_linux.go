package network

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/google/nftables/expr"
)

// A node never sets net.ipv4.ip_forward, so that switch always says whether the server is meant to
// route. While it is off, the node turns forwarding on for each interface instead, and its firewall
// forwards only machines' packets. Docker or a VPN may thus start before or after the node.
const (
	forwardingSwitch = "/proc/sys/net/ipv4/ip_forward"
	interfaceSysctls = "/proc/sys/net/ipv4/conf/"
	// forMachines is the value that a node gives an interface's switch. The kernel takes any but 0
	// for on, and this one tells the next node that nobody else has asked for it.
	forMachines = "2"
	// bridgeFilterSwitch, if on, sends packets that only cross a bridge through the forward hook too.
	bridgeFilterSwitch = "/proc/sys/net/bridge/bridge-nf-call-iptables"
)

// sysctl returns "" for a setting that the kernel does not have.
func sysctl(path string) string {
	value, _ := os.ReadFile(path)
	return strings.TrimSpace(string(value))
}

func forwardingOf(name string) string { return interfaceSysctls + name + "/forwarding" }

// allInterfaces lists those that have a switch. Among them, "default" stands for those to come.
func allInterfaces() (names []string) {
	entries, _ := os.ReadDir(interfaceSysctls) // a kernel with IPv4 has it
	for _, entry := range entries {
		if entry.Name() != "all" {
			names = append(names, entry.Name())
		}
	}
	return names
}

// serverInterfaces leaves out machines' interfaces, of which there may be too many to read every second.
func serverInterfaces() []string {
	return slices.DeleteFunc(allInterfaces(), machineInterface.MatchString)
}

// forwardingAmong keeps the interfaces whose switch has a value.
func forwardingAmong(names []string, value string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return sysctl(forwardingOf(name)) != value })
}

// switchForwarding changes the switch of each interface that has one value to another.
func switchForwarding(from, to string) error {
	// The default comes first, so that an interface which appears meanwhile is not missed.
	if sysctl(forwardingOf("default")) == from {
		if err := os.WriteFile(forwardingOf("default"), []byte(to), 0); err != nil {
			return fmt.Errorf("switch forwarding: %w", err)
		}
	}
	for _, name := range forwardingAmong(allInterfaces(), from) {
		if err := os.WriteFile(forwardingOf(name), []byte(to), 0); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("switch forwarding: %w", err)
		}
	}
	return nil
}

// enableForwarding leaves a server that routes as it is, since its firewall would not guard an interface that was switched off.
func (f Firewall) enableForwarding() error {
	if f.server.routes {
		return nil
	}
	return switchForwarding("0", forMachines)
}

// isForwarding reports whether enableForwarding still holds. Turning ip_forward or an interface's own switch off undoes it.
func (f Firewall) isForwarding() bool {
	return f.server.routes || len(forwardingAmong(serverInterfaces(), "0")) == 0
}

// onlyMachinesRules end the forward chain of a server that is not meant to route.
func (f Firewall) onlyMachinesRules(sets tableSets) []rule {
	if f.server.routes {
		return nil
	}
	rules := []rule{{fromInterfaceIn(sets.routing), accept}}
	if f.server.filtersBridges {
		rules = append(rules, rule{interfaceIs(metaKeyIIFKIND, "bridge"), interfaceIs(metaKeyOIFKIND, "bridge"), accept})
	}
	return append(rules, rule{family(expr.CmpOpEq), noMachine(expr.MetaKeyIIFGROUP), noMachine(expr.MetaKeyOIFGROUP), drop})
}
