package harness

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"net/url"
	"strings"

	"rouse/loadtest/internal/loadgen"
)

// ParseTargets turns the URLs of a remote cluster's edges into addresses.
func ParseTargets(targets []string) (edges []loadgen.Edge, err error) {
	for _, target := range targets {
		u, err := url.Parse(target)
		if err != nil || !isOrigin(u) {
			return nil, fmt.Errorf("--target is %q: give the address at which an edge takes visitors, "+
				"like http://203.0.113.1 or https://edge.example.com", target)
		}
		edge := loadgen.Edge{}
		port := "80"
		if u.Scheme == "https" {
			edge.TLS = &tls.Config{NextProtos: []string{"http/1.1"}}
			port = "443"
		}
		edge.Addr = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
		edges = append(edges, edge)
	}
	return edges, nil
}

// isOrigin reports whether u names an HTTP server, with no path and no user.
func isOrigin(u *url.URL) bool {
	isHTTP := u.Scheme == "http" || u.Scheme == "https"
	return isHTTP && u.Hostname() != "" && strings.Trim(u.Path, "/") == "" && u.User == nil
}
