// Package forwarded makes the fields that tell an app where a request has come from, and
// says which fields a visitor or an app must not be able to forge.
package forwarded

import (
	"bytes"
	"cmp"
	"net/netip"
	"slices"
	"strconv"

	"rouse/proxy/internal/message"
)

// maxForwardedFor is how many of a trusted proxy's entries are passed on.
const maxForwardedFor = 16

// Origin is where a connection's requests come from, and how they came in.
type Origin struct {
	// Remote and Local are the connection's ends, or those that its PROXY header gave.
	Remote, Local netip.AddrPort
	Secure        bool
	// Version is that of HTTP, as Via has it, and Region the edge's.
	Version, Region string
	// Caller is the app of a machine that has made the connection.
	Caller string
	// Trusted is set if Remote is one of these proxies, whose forwarding fields are believed.
	Trusted []netip.Prefix
}

// Listed reports whether an address is in any of the prefixes.
func Listed(prefixes []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// Info is what an app is told of how a request has come.
type Info struct {
	Secure bool
	// Stated is set if a trusted proxy has said whether the request was secure.
	Stated bool

	// chain ends with the connection's own remote address.
	chain  []netip.Addr
	client netip.Addr
	port   uint16
}

// Client returns the address of the request's client.
func (i Info) Client() netip.Addr { return i.client }

// Resolve works out the client's address and scheme, believing the fields of a trusted proxy. The
// client is the last address in the chain that is not a trusted proxy's, since the client could have
// forged whatever comes before that.
func (o *Origin) Resolve(fields []message.Field) Info {
	info := Info{chain: []netip.Addr{o.Remote.Addr()}, client: o.Remote.Addr(), Secure: o.Secure, port: o.Local.Port()}
	if o.Trusted == nil {
		return info
	}
	var chain []netip.Addr
	var port uint16
	for _, f := range fields {
		last := bytes.TrimSpace(f.Value[bytes.LastIndexByte(f.Value, ',')+1:])
		switch {
		case f.Role != message.EndToEnd:
		case message.Is(f.Name, "x-forwarded-for"):
			chain = appendChain(chain, f.Value)
		case message.Is(f.Name, "x-forwarded-proto"):
			info.Secure = message.Is(last, "https") || message.Is(last, "wss")
			info.Stated = true
			info.port = 80
			if info.Secure {
				info.port = 443
			}
		case message.Is(f.Name, "x-forwarded-port"):
			if n, err := strconv.ParseUint(string(last), 10, 16); err == nil {
				port = uint16(n)
			}
		}
	}
	info.chain = slices.Concat(chain[max(len(chain)-maxForwardedFor, 0):], info.chain)
	info.port = cmp.Or(port, info.port)
	for _, info.client = range slices.Backward(info.chain) {
		if !Listed(o.Trusted, info.client) {
			break
		}
	}
	return info
}

// appendChain drops what comes before an entry that is no address.
func appendChain(chain []netip.Addr, list []byte) []netip.Addr {
	for entry := range bytes.SplitSeq(list, []byte{','}) {
		text := string(bytes.TrimSpace(entry))
		if addr, err := netip.ParseAddr(text); err == nil {
			chain = append(chain, addr.Unmap().WithZone(""))
		} else if addr, err := netip.ParseAddrPort(text); err == nil {
			chain = append(chain, addr.Addr().Unmap().WithZone(""))
		} else {
			chain = chain[:0]
		}
	}
	return chain
}

var (
	forwardedFor   = []byte("X-Forwarded-For")
	forwardedProto = []byte("X-Forwarded-Proto")
	forwardedSSL   = []byte("X-Forwarded-SSL")
	forwardedPort  = []byte("X-Forwarded-Port")
	forwardedHost  = []byte("X-Forwarded-Host")
	flyClientIP    = []byte("Fly-Client-IP")
	flyPort        = []byte("Fly-Forwarded-Port")
	flyRegion      = []byte("Fly-Region")
	via            = []byte("Via")
)

// Fields returns the forwarding fields for a request that came with the given fields, except
// X-Forwarded-Host. They are the same set as Fly's, where the edge's own address ends X-Forwarded-For.
func (o *Origin) Fields(sent []message.Field) []message.Field {
	info := o.Resolve(sent)
	var chain []byte
	for _, addr := range info.chain {
		chain = append(addr.AppendTo(chain), ", "...)
	}
	scheme := "http"
	ssl := "off"
	if info.Secure {
		scheme = "https"
		ssl = "on"
	}
	fields := []message.Field{
		{Name: forwardedFor, Value: o.Local.Addr().AppendTo(chain)},
		{Name: forwardedProto, Value: []byte(scheme)},
		{Name: forwardedSSL, Value: []byte(ssl)},
		{Name: forwardedPort, Value: strconv.AppendUint(nil, uint64(info.port), 10)},
		{Name: flyClientIP, Value: info.client.AppendTo(nil)},
		{Name: flyPort, Value: strconv.AppendUint(nil, uint64(o.Local.Port()), 10)},
		{Name: flyRegion, Value: []byte(o.Region)},
		{Name: via, Value: []byte(o.Version + " rouse")},
	}
	if o.Caller != "" {
		fields = append(fields, message.NewField("Rouse-Caller", o.Caller))
	}
	return fields
}

// HostField returns X-Forwarded-Host.
func HostField(host []byte) message.Field { return message.Field{Name: forwardedHost, Value: host} }
