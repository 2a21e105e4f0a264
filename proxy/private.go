package proxy

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"rouse/internal/machine"
)

// Machines is this host's machines, as callers.
type Machines interface {
	Identify(net.Conn) (machine.Caller, error)
	// HoldAwake keeps a machine awake for a while, or with no time at all ends the hold.
	HoldAwake(id, name string, ttl time.Duration) (until time.Time, err error)
}

// ServePrivate accepts this host's machines in the background, until Shutdown. They
// reach the apps that allow theirs, whether or not those are public.
func (p *Proxy) ServePrivate(listener net.Listener, machines Machines) {
	p.serve(listener, fixed(&entrance{machines: machines}))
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
	if a.apps[addr] = apps; len(apps) == 0 {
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
		if config := r.Config(); config != nil && (caller == r.app || config.Wake.Allows(caller)) {
			return config
		}
	}
	return nil
}

// meetMachine returns the app of a connection that is not HTTP. One that may be HTTP
// is refused request by request, in words.
func (c *client) meetMachine(socket net.Conn, machines Machines) (raw *route, refused *failure) {
	from, err := machines.Identify(socket)
	if err != nil {
		return nil, unknownCaller(err)
	}
	caller, dialled := from.App, from.Dialled
	if c.caller, c.machines = from, machines; !dialled.IsValid() || dialled.Addr() == machine.SelfAddress {
		return nil, nil
	}
	p := c.proxy
	apps := p.private.at(dialled.Addr())
	if len(apps) > 1 {
		apps = slices.DeleteFunc(slices.Clone(apps), func(app string) bool { return p.routeOf(app).configFor(caller) == nil })
	}
	if len(apps) != 1 {
		return nil, unknownAddress(dialled.Addr(), apps)
	}
	c.target, c.local, c.port = apps[0], dialled, int(dialled.Port())
	r := p.routeOf(c.target)
	if r == nil || r.Config() == nil {
		return nil, nil
	}
	switch door, found := r.Config().PrivateDoor(c.port); {
	case !found && c.port != machine.PortHTTP: // its client may be waiting for the app to speak
		return nil, noSuchPort(r.app, c.port)
	case !door.Raw:
		return nil, nil
	case r.configFor(caller) == nil:
		p.opts.Logger.Info("a machine was refused: add its app to allow_from", "app", r.app, "caller", caller)
		return nil, notAllowed(r.app, caller)
	default:
		c.port = door.Port
		return r, nil
	}
}

func (c *client) routePrivately() (*route, *machine.Config, *failure) {
	app, port := c.target, c.port
	if app == "" {
		name, number, hasPort := strings.Cut(string(c.req.Host), ":")
		if app, port = machine.PrivateApp(name), machine.PortHTTP; hasPort {
			port, _ = strconv.Atoi(number)
		}
	}
	r := c.proxy.routeOf(app)
	config := r.configFor(c.caller.App)
	if r == nil {
		return nil, nil, unknownHost(c.req.Host, machine.PrivateSuffixes[0])
	} else if config == nil {
		return nil, nil, notAllowed(app, c.caller.App)
	}
	door, found := config.PrivateDoor(port)
	if c.door = door; !found || door.Raw {
		return nil, nil, noSuchPort(app, port)
	}
	return r, config, nil
}
