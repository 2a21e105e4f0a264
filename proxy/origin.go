package proxy

import (
	"bytes"
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"rouse/internal/machine"
	"rouse/proxy/internal/wire"
)

// maxForwardedFor is how many of a trusted proxy's entries are passed on.
const maxForwardedFor = 16

// origin is where a connection's requests come from, and how they came in.
type origin struct {
	// remote and local are the connection's ends, or those that its PROXY header gave.
	remote, local netip.AddrPort
	// port is the one that apps' configs name.
	port   int
	secure bool
	// version is that of HTTP, as Via has it.
	version string
	// trusted is set if remote is a proxy whose forwarding fields are believed.
	trusted bool
	// caller is set for a machine. target is then the app that it dialled, unless
	// each request names one.
	caller   machine.Caller
	target   string
	machines Machines
	// fields is those that each request gets, up to the value of X-Forwarded-Host.
	fields []byte
}

func addrPortOf(addr net.Addr) netip.AddrPort {
	if tcp, ok := addr.(*net.TCPAddr); ok {
		return netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap().WithZone(""), tcp.AddrPort().Port())
	}
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), 80)
}

func listed(prefixes []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// forwarding is what an app is told of a request's way.
type forwarding struct {
	// chain ends with the connection's own remote address.
	chain  []netip.Addr
	client netip.Addr
	secure bool
	port   uint16
	// stated is set if a trusted proxy has said whether it was secure.
	stated bool
}

func (o *origin) direct() forwarding {
	return forwarding{chain: []netip.Addr{o.remote.Addr()}, client: o.remote.Addr(), secure: o.secure, port: o.local.Port()}
}

// through believes a trusted proxy. The client is the last in the chain that is not
// one itself, since whatever comes before that is the client's own word.
func (o *origin) through(trusted []netip.Prefix, fields []wire.Field) forwarding {
	way, port := o.direct(), uint16(0)
	var chain []netip.Addr
	for _, f := range fields {
		last := bytes.TrimSpace(f.Value[bytes.LastIndexByte(f.Value, ',')+1:])
		switch {
		case f.Role != wire.EndToEnd:
		case wire.Is(f.Name, "x-forwarded-for"):
			chain = appendChain(chain, f.Value)
		case wire.Is(f.Name, "x-forwarded-proto"):
			if way.secure, way.stated, way.port = wire.Is(last, "https") || wire.Is(last, "wss"), true, 80; way.secure {
				way.port = 443
			}
		case wire.Is(f.Name, "x-forwarded-port"):
			if n, err := strconv.ParseUint(string(last), 10, 16); err == nil {
				port = uint16(n)
			}
		}
	}
	way.chain, way.port = slices.Concat(chain[max(len(chain)-maxForwardedFor, 0):], way.chain), cmp.Or(port, way.port)
	for _, way.client = range slices.Backward(way.chain) {
		if !listed(trusted, way.client) {
			break
		}
	}
	return way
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

// fieldsFor writes Fly's set. As there, the edge's own address ends X-Forwarded-For.
func (o *origin) fieldsFor(way forwarding, region string) []byte {
	text := []byte("X-Forwarded-For: ")
	for _, addr := range way.chain {
		text = append(addr.AppendTo(text), ", "...)
	}
	scheme, ssl := "http", "off"
	if way.secure {
		scheme, ssl = "https", "on"
	}
	text = fmt.Appendf(text, "%s\r\nX-Forwarded-Proto: %s\r\nX-Forwarded-SSL: %s\r\nX-Forwarded-Port: %d\r\n"+
		"Fly-Client-IP: %s\r\nFly-Forwarded-Port: %d\r\nFly-Region: %s\r\nVia: %s rouse\r\n",
		o.local.Addr(), scheme, ssl, way.port, way.client, o.local.Port(), region, o.version)
	if o.caller.App != "" {
		text = fmt.Appendf(text, "Rouse-Caller: %s\r\n", o.caller.App)
	}
	return append(text, "X-Forwarded-Host: "...)
}

// queueForwarding adds the fields that an app may trust.
func (c *client) queueForwarding(app *wire.Conn) {
	if opts := &c.proxy.opts; c.trusted {
		app.Queue(c.fieldsFor(c.through(opts.TrustedProxies, c.req.Fields), opts.Region))
	} else {
		app.Queue(c.fields)
	}
	app.Queue(c.req.Host)
	app.QueueString("\r\n")
	app.QueueString(c.steered)
}
