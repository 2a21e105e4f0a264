package proxy

import (
	"bytes"
	"maps"

	"rouse/wakeup"
)

// routeTable maps an app's name to its route. It is never modified once
// requests can see it.
type routeTable map[string]*route

// route is all that a request needs of its app.
type route struct {
	app string
	*wakeup.Route
	metrics *appMetrics
	pools   pools // to its machines on this host
}

// SetRoute sends an app's requests along a route, or with nil to nowhere.
func (p *Proxy) SetRoute(app string, to *wakeup.Route) {
	p.routing.Lock()
	defer p.routing.Unlock()
	table := maps.Clone(*p.routes.Load())
	if to == nil {
		delete(table, app)
		p.metrics.forget(app)
	} else {
		table[app] = &route{app: app, Route: to, metrics: p.metrics.forApp(app)}
	}
	p.routes.Store(&table)
}

// findRoute accepts a host with a port, a final dot or capitals.
func (p *Proxy) findRoute(host []byte) (*route, *failure) {
	name, port, _ := bytes.Cut(host, []byte{':'})
	if len(bytes.TrimLeft(port, "0123456789")) > 0 { // the app is told this host, and trusts it
		return nil, unknownHost(host, p.suffix)
	}
	name = bytes.TrimSuffix(name, []byte{'.'})
	table := *p.routes.Load()
	if r := table.find(name, p.suffix); r != nil {
		return r, nil
	}
	if r := table.find(bytes.ToLower(name), p.suffix); r != nil {
		return r, nil
	}
	return nil, unknownHost(host, p.suffix)
}

func (t routeTable) find(host []byte, suffix string) *route {
	if end := len(host) - len(suffix); end > 0 && string(host[end:]) == suffix {
		return t[string(host[:end])]
	}
	return nil
}

// findGate returns an app's gate on this node, or nil.
func (p *Proxy) findGate(app []byte) (*route, *wakeup.Gate) {
	r := (*p.routes.Load())[string(app)]
	if r == nil {
		return nil, nil
	}
	return r, r.Gate()
}
