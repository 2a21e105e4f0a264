package cli

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"rouse/cmd/internal/node"
	"rouse/internal/base/pemfile"
	"rouse/internal/model/machine"
)

const (
	bgpPort = 179
	// bgpPasswordVariable is not a flag, since every user of the server can read a command line.
	bgpPasswordVariable = "ROUSE_BGP_PASSWORD"
	anycastWithdrawal   = 3 * time.Second
)

// edgeFlags are the flags of an edge that have to be parsed.
type edgeFlags struct {
	tcpPorts, proxyProtocol, trusted, anycast, routers []string
	acmeRoots, routerID                                string
}

func (f *edgeFlags) add(flags *pflag.FlagSet, e *node.Edge) {
	flags.StringVar(&e.HTTPS, "https", "", "the address for visitors over TLS, such as :443")
	flags.StringSliceVar(&f.tcpPorts, "tcp-ports", nil, "the ports that apps' [[services]] may have on this edge, such as 5432,10000-10099")
	flags.StringVar(&e.ACMEDirectory, "acme-ca", e.ACMEDirectory, "the ACME directory from which certificates are ordered")
	flags.StringVar(&e.ACMEEmail, "acme-email", "", "the address for the account there")
	flags.StringVar(&f.acmeRoots, "acme-ca-file", "", "a PEM file to trust for that directory, if it is a private one")
	flags.StringSliceVar(&f.proxyProtocol, "proxy-protocol-from", nil, "the addresses or networks whose connections begin with a PROXY header")
	flags.StringSliceVar(&f.trusted, "trusted-proxy", nil, "the addresses or networks whose X-Forwarded-For, -Proto and -Port are believed")
	flags.StringSliceVar(&f.anycast, "anycast", nil, "a prefix to announce over BGP while the edge can serve (repeatable)")
	flags.Uint32Var(&e.Anycast.AS, "bgp-as", 0, "the edge's AS number")
	flags.StringSliceVar(&f.routers, "bgp-router", nil, "a router to announce to, as ADDRESS=AS (repeatable); "+bgpPasswordVariable+" has any password")
	flags.StringVar(&f.routerID, "bgp-router-id", "", "the edge's BGP identifier (default: its IPv4 address towards a router)")
	flags.Uint8Var(&e.Anycast.Hops, "bgp-hops", 1, "how many hops away a router may be")
	flags.DurationVar(&e.Anycast.RestartTime, "bgp-restart-time", 0, "turns graceful restart on: how long a router keeps the routes of an edge that is upgraded, or crashes")
	flags.DurationVar(&e.Anycast.HoldTime, "bgp-hold-time", 9*time.Second, "how long a router keeps the routes of an edge that is silent")
	flags.DurationVar(&e.WithdrawDelay, "withdraw-delay", 0, "how long to go on taking visitors at shutdown, after withdrawing (default: 3s with --anycast, or else none)")
}

func (f *edgeFlags) applyTo(flags *pflag.FlagSet, e *node.Edge) (err error) {
	var errs []error
	note := func(flag string, err error) {
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", flag, err))
		}
	}
	e.TCPPorts, err = machine.ParsePortRanges(f.tcpPorts)
	note("--tcp-ports", err)
	e.ProxyProtocol, err = parsePrefixes(f.proxyProtocol)
	note("--proxy-protocol-from", err)
	e.TrustedProxies, err = parsePrefixes(f.trusted)
	note("--trusted-proxy", err)
	e.Anycast.Prefixes, err = parsePrefixes(f.anycast)
	note("--anycast", err)
	e.Anycast.Routers, err = parseRouters(f.routers)
	note("--bgp-router", err)
	if e.Anycast.RouterID, err = netip.ParseAddr(f.routerID); err != nil && f.routerID != "" {
		note("--bgp-router-id", fmt.Errorf("%q is not an IPv4 address", f.routerID))
	}
	if f.acmeRoots != "" {
		e.ACMERoots, err = pemfile.Roots(f.acmeRoots)
		note("--acme-ca-file", err)
	}
	e.Anycast.Password = os.Getenv(bgpPasswordVariable)
	if len(f.anycast) > 0 && !flags.Changed("withdraw-delay") {
		e.WithdrawDelay = anycastWithdrawal
	}
	return errors.Join(errs...)
}

// parsePrefixes reads networks. A bare address is a network with only that address.
func parsePrefixes(texts []string) (prefixes []netip.Prefix, err error) {
	for _, text := range texts {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
		if addr, addrErr := netip.ParseAddr(strings.TrimSpace(text)); addrErr == nil {
			prefix, err = addr.Prefix(addr.BitLen())
		}
		if err != nil || prefix.Addr().Is4In6() {
			return nil, fmt.Errorf("%q is not an address, or a network such as 192.0.2.0/24", text)
		}
		if prefix != prefix.Masked() {
			return nil, fmt.Errorf("%s has bits beyond its length: write %s, or the address alone", prefix, prefix.Masked())
		}
		prefixes = append(prefixes, prefix)
	}
	return prefixes, nil
}

func parseRouters(texts []string) (map[netip.AddrPort]uint32, error) {
	routers := map[netip.AddrPort]uint32{}
	for _, text := range texts {
		address, number, _ := strings.Cut(strings.TrimSpace(text), "=")
		router, err := netip.ParseAddrPort(address)
		if addr, addrErr := netip.ParseAddr(address); addrErr == nil {
			router = netip.AddrPortFrom(addr, bgpPort)
			err = nil
		}
		as, asErr := strconv.ParseUint(strings.TrimPrefix(strings.ToUpper(number), "AS"), 10, 32)
		if err != nil || asErr != nil || as == 0 {
			return nil, fmt.Errorf("%q is not an address and an AS number, such as 192.0.2.1=64512", text)
		}
		routers[router] = uint32(as)
	}
	return routers, nil
}
