package network

import (
	"net/netip"
	"os"
	"strings"
)

// HostResolvers returns the server's name servers that a machine can reach. If the server uses
// systemd's stub on loopback, it returns the servers behind the stub.
func HostResolvers() []netip.Addr {
	for _, path := range []string{"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"} {
		text, _ := os.ReadFile(path)
		if resolvers := parseResolvers(string(text)); len(resolvers) > 0 {
			return resolvers
		}
	}
	return nil
}

func parseResolvers(text string) (resolvers []netip.Addr) {
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) >= 2 && words[0] == "nameserver" {
			if addr, err := netip.ParseAddr(words[1]); err == nil && addr.Is4() && !addr.IsLoopback() {
				resolvers = append(resolvers, addr)
			}
		}
	}
	return resolvers
}
