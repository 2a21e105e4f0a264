package proxy

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"rouse/internal/model/machine"
)

// Machines is this host's machines, as callers.
type Machines interface {
	Identify(net.Conn) (machine.Caller, error)
	// HoldAwake keeps a machine awake for a while, or with no time at all ends the hold.
	HoldAwake(id, name string, ttl time.Duration) (until time.Time, err error)
}

// ServePrivate accepts this host's machines in the background, until Shutdown. They
// reach the apps that allow theirs, whether or not those are public.
func (p *Proxy) ServePrivate(from net.Listener, machines Machines) {
	p.serve(from, fixed(&listener{machines: machines}))
}

// privateAddresses finds the apps at a private address. Two may have the same.
type privateAddresses struct {
	mu   sync.RWMutex
	apps map[netip.Addr][]string
}

func (a *privateAddresses) set(app string, present bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	addr := machine.PrivateAddress(app)
	apps := slices.DeleteFunc(slices.Clone(a.apps[addr]), func(other string) bool { return other == app })
	if present {
		apps = append(apps, app)
	}
	a.apps[addr] = apps
	if len(apps) == 0 {
		delete(a.apps, addr)
	}
}

func (a *privateAddresses) at(addr netip.Addr) []string {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.apps[addr]
}

// configFor returns nil unless a machine of caller may reach the app.
func (r *route) configFor(caller string) *machine.Config {
	if r != nil {
		if config := r.Config(); config != nil && (caller == r.name || config.Wake.Allows(caller)) {
			return config
		}
	}
	return nil
}

// identifyMachine returns the app of a connection that is not HTTP. One that may be HTTP
// is refused request by request, in words.
func (d *downstream) identifyMachine(conn net.Conn, machines Machines) (raw *route, refused *failure) {
	from, err := machines.Identify(conn)
	if err != nil {
		return nil, unknownCaller(err)
	}
	caller := from.App
	dialled := from.Dialled
	d.caller, d.Caller, d.machines = from, caller, machines
	if !dialled.IsValid() || dialled.Addr() == machine.SelfAddress {
		return nil, nil
	}
	p := d.proxy
	apps := p.private.at(dialled.Addr())
	if len(apps) > 1 {
		apps = slices.DeleteFunc(slices.Clone(apps), func(app string) bool { return p.routeOf(app).configFor(caller) == nil })
	}
	if len(apps) != 1 {
		return nil, unknownAddress(dialled.Addr(), apps)
	}
	d.target = apps[0]
	d.Local = dialled
	d.port = int(dialled.Port())
	r := p.routeOf(d.target)
	if r == nil || r.Config() == nil {
		return nil, nil
	}
	switch ingress, found := r.Config().PrivateIngress(d.port); {
	case !found && d.port != machine.PortHTTP: // its client may be waiting for the app to speak
		return nil, noSuchPort(r.name, d.port)
	case !ingress.Raw:
		return nil, nil
	case r.configFor(caller) == nil:
		p.opts.Logger.Info("a machine was refused: add its app to allow_from", "app", r.name, "caller", caller)
		return nil, notAllowed(r.name, caller)
	default:
		d.port = ingress.Port
		return r, nil
	}
}

func (x *exchange) routePrivately() (*route, *machine.Config, *failure) {
	app := x.from.target
	port := x.from.port
	if app == "" {
		name, number, hasPort := strings.Cut(string(x.req.Host), ":")
		app = machine.PrivateApp(name)
		port = machine.PortHTTP
		if hasPort {
			port, _ = strconv.Atoi(number)
		}
	}
	r := x.proxy.routeOf(app)
	config := r.configFor(x.from.caller.App)
	if r == nil {
		return nil, nil, unknownHost(x.req.Host, machine.PrivateSuffixes[0])
	} else if config == nil {
		return nil, nil, notAllowed(app, x.from.caller.App)
	}
	ingress, found := config.PrivateIngress(port)
	x.ingress = ingress
	if !found || ingress.Raw {
		return nil, nil, noSuchPort(app, port)
	}
	return r, config, nil
}
