package network

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"rouse/internal/model/machine"
)

// Firewall is one node's nftables table. Machines may reach the internet through NAT, their
// resolvers, apps' private names and the node's ports for visitors. They may reach no other port
// of the server, no machine, no node's cluster ports and no link-local metadata service.
type Firewall struct {
	Subnet    netip.Prefix
	Resolvers []netip.Addr
	// Visitors lists the addresses at which the node accepts visitors, if it is an edge.
	Visitors []netip.AddrPort
	// Blocked lists the nodes' cluster ports.
	Blocked []netip.AddrPort

	// The node answers DNS queries at namesPort, and accepts connections to private names at privatePort.
	namesPort, privatePort uint16
}

const (
	forwardingSwitch = "/proc/sys/net/ipv4/ip_forward"
	blockedSetName   = "cluster_ports"
)

func (f Firewall) table() *nftables.Table {
	return &nftables.Table{Family: nftables.TableFamilyINet, Name: "rouse-" + strings.ReplaceAll(f.Subnet.Addr().String(), ".", "-")}
}

// Apply replaces the table in one transaction. It stays when the daemon ends, as
// machines do.
func (f Firewall) Apply() error {
	conn := &nftables.Conn{}
	table := f.table()
	conn.DelTable(conn.AddTable(table))
	conn.AddTable(table)
	blocked := &nftables.Set{
		Table:         table,
		Name:          blockedSetName,
		Concatenation: true,
		KeyType:       nftables.MustConcatSetType(nftables.TypeIPAddr, nftables.TypeInetService),
	}
	dnsPorts := f.redirectSet()
	err := cmp.Or(conn.AddSet(blocked, nil), conn.AddSet(dnsPorts, redirectedPorts))
	for ports := range slices.Chunk(f.Blocked, 1000) { // a message's length has 16 bits
		var elements []nftables.SetElement
		for _, port := range ports {
			if ip := port.Addr().Unmap(); ip.Is4() {
				elements = append(elements, nftables.SetElement{Key: append(binary.BigEndian.AppendUint16(ip.AsSlice(), port.Port()), 0, 0)})
			}
		}
		if err == nil && len(elements) > 0 {
			err = conn.SetAddElements(blocked, elements)
		}
	}
	for _, c := range f.chains(blocked, dnsPorts) {
		chain := conn.AddChain(&nftables.Chain{Table: table, Name: c.name, Type: c.kind, Hooknum: c.hook, Priority: c.priority})
		for _, r := range c.rules {
			conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: slices.Concat(r...)})
		}
	}
	if err == nil {
		err = conn.Flush()
	}
	if err != nil {
		return fmt.Errorf("write the nftables table %s: %w", table.Name, err)
	}
	if now, _ := os.ReadFile(forwardingSwitch); string(now) == "1\n" {
		return nil
	}
	return os.WriteFile(forwardingSwitch, []byte("1"), 0)
}

// inKernel returns the ports that the kernel's table blocks, and whether the table exists.
func (f Firewall) inKernel() (blocked []netip.AddrPort, exists bool) {
	conn := &nftables.Conn{}
	set, err := conn.GetSetByName(f.table(), blockedSetName)
	if err != nil {
		return nil, false
	}
	elements, _ := conn.GetSetElements(set) // on failure, the next call of Block sets them all
	for _, element := range elements {
		if len(element.Key) >= 6 {
			blocked = append(blocked, netip.AddrPortFrom(netip.AddrFrom4([4]byte(element.Key)), binary.BigEndian.Uint16(element.Key[4:])))
		}
	}
	return blocked, true
}

// Remove deletes the table.
func (f Firewall) Remove() error {
	conn := &nftables.Conn{}
	conn.DelTable(conn.AddTable(f.table()))
	return conn.Flush()
}

type chain struct {
	name     string
	kind     nftables.ChainType
	hook     *nftables.ChainHook
	priority *nftables.ChainPriority
	rules    []rule
}

type rule [][]expr.Any

func (f Firewall) chains(blocked, dnsPorts *nftables.Set) []chain {
	ours := interfaceGroup(f.Subnet.Addr().Next())
	fromMachine := inGroup(expr.MetaKeyIIFGROUP, ours)
	toMachine := inGroup(expr.MetaKeyOIFGROUP, ours)
	var lookups []rule
	for _, resolver := range f.Resolvers {
		for _, protocol := range []byte{unix.IPPROTO_UDP, unix.IPPROTO_TCP} {
			lookups = append(lookups, rule{fromMachine, toward(netip.PrefixFrom(resolver, 32)), toPort(protocol, 53), accept})
		}
	}
	input := append([]rule{
		{fromMachine, established, accept},
		{fromMachine, redirected, toPort(unix.IPPROTO_UDP, f.namesPort), accept},
		{fromMachine, redirected, toPort(unix.IPPROTO_TCP, f.privatePort), accept},
	}, lookups...)
	for _, visitors := range f.Visitors {
		ip := visitors.Addr().Unmap()
		port := toPort(unix.IPPROTO_TCP, visitors.Port())
		if ip.IsUnspecified() {
			input = append(input, rule{fromMachine, port, accept})
		} else if ip.Is4() {
			input = append(input, rule{fromMachine, toward(netip.PrefixFrom(ip, 32)), port, accept})
		}
	}
	toProxy := []rule{{fromMachine, toward(machine.PrivateRange), protocolIs(unix.IPPROTO_TCP), redirect(f.privatePort)}}
	for _, resolver := range append(slices.Clone(f.Resolvers), f.Subnet.Addr().Next()) {
		toProxy = append(toProxy, rule{fromMachine, toward(netip.PrefixFrom(resolver, 32)), protocolIs(unix.IPPROTO_UDP), toPortIn(dnsPorts), redirect(f.namesPort)})
	}
	forward := slices.Concat([]rule{{toMachine, established, accept}, {toMachine, reject}}, lookups, []rule{
		{fromMachine, toward(f.Subnet), reject}, // a stopped machine has no route
		{fromMachine, toward(netip.MustParsePrefix("169.254.0.0/16")), reject},
		{fromMachine, toward(machine.PrivateRange), reject},
		{fromMachine, toOneOf(blocked), reject},
		{fromMachine, redirected, reject}, // a port of the server, as Docker publishes them
	})
	return []chain{
		{"prerouting", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityRaw, []rule{
			{fromMachine, family(expr.CmpOpNeq), drop}, {fromMachine, forged, drop},
		}},
		{"private", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, nftables.ChainPriorityNATDest, toProxy},
		{"input", nftables.ChainTypeFilter, nftables.ChainHookInput, nftables.ChainPriorityFilter, append(input, rule{fromMachine, reject})},
		{"forward", nftables.ChainTypeFilter, nftables.ChainHookForward, nftables.ChainPriorityFilter, forward},
		{"postrouting", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource, []rule{
			{fromMachine, {&expr.Masq{}}},
		}},
	}
}
