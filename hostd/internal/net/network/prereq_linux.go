package network

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/google/nftables"

	"rouse/hostd/internal/sys/prereq"
	"rouse/internal/model/machine"
)

// Needs returns what machines' networks need of the server. It changes nothing.
func Needs(resolvers []netip.Addr) []machine.Finding {
	chains, err := new(nftables.Conn).ListChains()
	var dropped, unresolved error
	for _, c := range chains {
		if c.Hooknum != nil && *c.Hooknum == *nftables.ChainHookForward && c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop {
			dropped = fmt.Errorf("chain %s of table %s drops by default", c.Name, c.Table.Name)
		}
	}
	if len(resolvers) == 0 {
		unresolved = errors.New("the server has none that a machine can reach")
	}
	return []machine.Finding{
		prereq.NewFinding("nftables", "in the kernel", err, "run as root, with the nf_tables module"),
		prereq.Optional(prereq.NewFinding("forwarding", "no chain drops it by default", dropped,
			"let it pass the machines' subnet, as with `iptables -I FORWARD -s 10.200.0.0/16 -j ACCEPT` and the same with -d")),
		prereq.Optional(prereq.NewFinding("a name server", strings.Trim(fmt.Sprint(resolvers), "[]"), unresolved, "name one with --dns")),
	}
}
