package proxy

import (
	"bytes"
	"maps"
	"sync"

	"rouse/proxy/internal/upstream"
	"rouse/wakeup"
)

// routeTable maps a lower-case host name to its app. It is never modified once
// requests can see it.
type routeTable map[string]*route

// route is all that a request needs of its app.
type route struct {
	app     string
	gate    *wakeup.Gate
	metrics *appMetrics
	pools   sync.Map // *wakeup.Endpoint to *upstream.Pool
}

// SetRoute sends an app's requests to gate, or with nil to nowhere.
func (p *Proxy) SetRoute(app string, gate *wakeup.Gate) {
	p.routing.Lock()
	defer p.routing.Unlock()
	table := maps.Clone(*p.routes.Load())
	if gate == nil {
		delete(table, app+p.suffix)
		p.metrics.forget(app)
	} else {
		table[app+p.suffix] = &route{app: app, gate: gate, metrics: p.metrics.forApp(app)}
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
	if r := table[string(name)]; r != nil {
		return r, nil
	}
	if r := table[string(bytes.ToLower(name))]; r != nil {
		return r, nil
	}
	return nil, unknownHost(host, p.suffix)
}

// pool returns the connections to an endpoint, which last as long as it does.
func (r *route) pool(endpoint *wakeup.Endpoint) *upstream.Pool {
	if pool, ok := r.pools.Load(endpoint); ok {
		return pool.(*upstream.Pool)
	}
	fresh := upstream.NewPool(endpoint.Addr)
	if pool, raced := r.pools.LoadOrStore(endpoint, fresh); raced {
		return pool.(*upstream.Pool)
	}
	endpoint.OnClose(func() {
		r.pools.Delete(endpoint)
		fresh.Close()
	})
	return fresh
}

func (r *route) closePools() {
	for _, pool := range r.pools.Range {
		pool.(*upstream.Pool).Close()
	}
}
