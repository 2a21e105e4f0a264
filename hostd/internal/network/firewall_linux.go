package network

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Firewall is one node's nftables table. Its machines reach the world through NAT,
// their resolvers, and the node's port for visitors. They reach no other port of the
// server, no machine, no node's cluster ports and no link-local metadata service.
type Firewall struct {
	Subnet    netip.Prefix
	Resolvers []netip.Addr
	// VisitorPort is zero on a node that is no edge.
	VisitorPort uint16
	// Closed lists other nodes' ports.
	Closed []netip.AddrPort
}

const forwardingSwitch = "/proc/sys/net/ipv4/ip_forward"

func (f Firewall) table() *nftables.Table {
	return &nftables.Table{Family: nftables.TableFamilyINet, Name: "rouse-" + strings.ReplaceAll(f.Subnet.Addr().String(), ".", "-")}
}

// Apply replaces the table in one transaction. It stays when the daemon ends, as
// machines do.
func (f Firewall) Apply() error {
	conn, table := &nftables.Conn{}, f.table()
	conn.DelTable(conn.AddTable(table))
	conn.AddTable(table)
	closed := &nftables.Set{
		Table: table, Name: "cluster_ports", Concatenation: true, KeyType: nftables.MustConcatSetType(nftables.TypeIPAddr, nftables.TypeInetService),
	}
	err := conn.AddSet(closed, nil)
	for ports := range slices.Chunk(f.Closed, 1000) { // a message's length has 16 bits
		var elements []nftables.SetElement
		for _, port := range ports {
			if ip := port.Addr().Unmap(); ip.Is4() {
				elements = append(elements, nftables.SetElement{Key: append(binary.BigEndian.AppendUint16(ip.AsSlice(), port.Port()), 0, 0)})
			}
		}
		if err == nil && len(elements) > 0 {
			err = conn.SetAddElements(closed, elements)
		}
	}
	for _, c := range f.chains(closed) {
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

func (f Firewall) chains(closed *nftables.Set) []chain {
	ours := group(f.Subnet.Addr().Next())
	fromMachine, toMachine := inGroup(expr.MetaKeyIIFGROUP, ours), inGroup(expr.MetaKeyOIFGROUP, ours)
	var lookups []rule
	for _, resolver := range f.Resolvers {
		for _, protocol := range []byte{unix.IPPROTO_UDP, unix.IPPROTO_TCP} {
			lookups = append(lookups, rule{fromMachine, toward(netip.PrefixFrom(resolver, 32)), toPort(protocol, 53), accept})
		}
	}
	input := append([]rule{{fromMachine, established, accept}}, lookups...)
	if f.VisitorPort != 0 {
		input = append(input, rule{fromMachine, toPort(unix.IPPROTO_TCP, f.VisitorPort), accept})
	}
	forward := slices.Concat([]rule{{toMachine, established, accept}, {toMachine, reject}}, lookups, []rule{
		{fromMachine, toward(f.Subnet), reject}, // a stopped machine has no route
		{fromMachine, toward(netip.MustParsePrefix("169.254.0.0/16")), reject},
		{fromMachine, toOneOf(closed), reject},
	})
	return []chain{
		{"prerouting", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityRaw, []rule{
			{fromMachine, family(expr.CmpOpNeq), drop}, {fromMachine, forged, drop},
		}},
		{"input", nftables.ChainTypeFilter, nftables.ChainHookInput, nftables.ChainPriorityFilter, append(input, rule{fromMachine, reject})},
		{"forward", nftables.ChainTypeFilter, nftables.ChainHookForward, nftables.ChainPriorityFilter, forward},
		{"postrouting", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource, []rule{
			{fromMachine, {&expr.Masq{}}},
		}},
	}
}
