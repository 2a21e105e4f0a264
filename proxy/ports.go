package proxy

import (
	"maps"
	"net"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"rouse/internal/machine"
	"rouse/internal/tasks"
)

// reopenInterval is how often a port that something else has is tried again.
const reopenInterval = time.Second

// claims is the ports that apps ask for, besides those of HTTP and HTTPS.
type claims struct {
	changed chan struct{}

	mu    sync.Mutex // guards byApp
	byApp map[string][]machine.Port
}

// SetConfig takes an app's newest config, or nil if it has none. It never blocks.
func (p *Proxy) SetConfig(app string, config *machine.Config) {
	var ports []machine.Port
	if config != nil {
		ports = config.ExtraPorts()
	}
	p.claims.mu.Lock()
	defer p.claims.mu.Unlock()
	if reflect.DeepEqual(ports, p.claims.byApp[app]) {
		return
	}
	if p.claims.byApp[app] = ports; ports == nil {
		delete(p.claims.byApp, app)
	}
	tasks.Signal(p.claims.changed)
}

// entrances returns what each claimed port is for. The API refuses a port that clashes,
// but two nodes can each accept one at once: then the first app by name has it.
func (c *claims) entrances(allowed machine.PortRanges) map[int]*entrance {
	c.mu.Lock()
	defer c.mu.Unlock()
	entrances, first := map[int]*entrance{}, map[int]machine.Port{}
	for _, app := range slices.Sorted(maps.Keys(c.byApp)) {
		for _, port := range c.byApp[app] {
			if earlier, taken := first[port.Port]; !taken && allowed.Has(port.Port) {
				first[port.Port], entrances[port.Port] = port, &entrance{port: port.Port, tls: port.TLS(), raw: port.Raw(), sole: app}
			} else if taken && !earlier.Clashes(&port) {
				entrances[port.Port].sole = ""
			}
		}
	}
	return entrances
}

// openPort is a listener whose purpose can change. It has none while its port is in use.
type openPort struct {
	listener net.Listener
	entrance atomic.Pointer[entrance]
}

// ServePorts listens at host on each allowed port for as long as an app asks for it,
// until Shutdown. The first ones are open when it returns.
func (p *Proxy) ServePorts(host string, allowed machine.PortRanges) {
	open := map[int]*openPort{}
	retry := p.reconcilePorts(host, allowed, open)
	p.spawn(func() {
		for {
			select {
			case <-p.claims.changed:
			case <-retry:
			case <-p.drain:
				return
			}
			retry = p.reconcilePorts(host, allowed, open)
		}
	})
}

func (p *Proxy) reconcilePorts(host string, allowed machine.PortRanges, open map[int]*openPort) (retry <-chan time.Time) {
	wanted := p.claims.entrances(allowed)
	for number, port := range open {
		if wanted[number] != nil {
			continue
		}
		if delete(open, number); port.listener != nil {
			port.listener.Close()
		}
	}
	for number, e := range wanted {
		port, tried := open[number]
		if !tried {
			port = &openPort{}
			open[number] = port
		}
		if port.entrance.Store(e); port.listener != nil {
			continue
		}
		var err error
		if port.listener, err = net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(number))); err == nil {
			p.serve(port.listener, port.entrance.Load)
		} else if retry = time.After(reopenInterval); !tried {
			p.opts.Logger.Error("an app's port cannot be opened, and will be tried again", "app", e.sole, "port", number, "error", err)
		}
	}
	return retry
}
