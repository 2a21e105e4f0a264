// Package proxy carries visitors' requests to machines. A request is routed by
// its host name, taken to a gate on this node or another, admitted by that gate,
// which may hold it through a wake, given a connection, and forwarded. HTTP/2 streams
// and raw connections take the same way.
//
// Apart from hop-by-hop and forwarding fields, the
// app sees what the client sent, and the client what the app sent. Only this
// package turns errors into HTTP statuses for visitors.
package proxy

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/netip"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"rouse/internal/machine"
	"rouse/internal/peer"
	"rouse/proxy/internal/certs"
	"rouse/proxy/internal/h2"
	"rouse/proxy/internal/wire"
)

// These cap the memory for the bodies of requests that are held, or may yet be sent
// again: for all apps, and for one.
const (
	maxBodyBytes    = 256 << 20
	maxAppBodyBytes = maxBodyBytes / 4
)

// Records is what the cluster keeps of certificates and their orders.
type Records certs.Store

// Options configures a Proxy.
type Options struct {
	// Domain is the suffix under which apps answer: APP.Domain.
	Domain string
	Region string
	// Connections from ProxyProtocol begin with a PROXY header, and the forwarding fields of
	// TrustedProxies are believed.
	ProxyProtocol, TrustedProxies []netip.Prefix
	Records                       Records
	// HeadTimeout is how long a client may take over a request's head.
	HeadTimeout time.Duration
	// SilenceTimeout is how long a connection may carry no byte either way,
	// unless its app sets a limit of its own.
	SilenceTimeout time.Duration
	// MaxConnections caps the clients. Those beyond it wait to be accepted.
	MaxConnections int
	// Name, Bind and Key are the node's in its cluster, if it has one.
	Name string
	Bind netip.AddrPort
	Key  *peer.Key
	// Witnesses asks other nodes to reach a host, and names one that did. Locate says
	// where a node is.
	Witnesses func(ctx context.Context, host string) (machine.Reach, peer.Target)
	Locate    func(name string) (peer.Target, bool)

	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Proxy is safe for concurrent use.
type Proxy struct {
	opts     Options
	suffix   string // "." and the domain
	metrics  *metrics
	bodies   *wire.Allowance
	sentries sync.Map // *wakeup.Peer to *sentry

	routes  routeTable
	private privateAddresses
	claims  claims
	certs   *certs.Table
	tls     *tls.Config
	http2   *h2.Server
	// securePort is that of the listener for HTTPS, if there is one.
	securePort atomic.Int32
	readiness

	seats    chan struct{} // one token for each client
	draining atomic.Bool
	drain    chan struct{} // closed with draining set
	// ctx ends when a shutdown runs out of patience.
	ctx     context.Context
	cancel  context.CancelFunc
	serving sync.WaitGroup

	mu        sync.Mutex // guards the rest, and orders additions to serving against Shutdown
	listeners map[net.Listener]struct{}
	clients   map[*client]struct{}
}

// New returns a Proxy with no routes.
func New(opts Options) *Proxy {
	p := &Proxy{
		opts:    opts,
		suffix:  "." + strings.ToLower(opts.Domain),
		bodies:  wire.NewAllowance(maxBodyBytes),
		seats:   make(chan struct{}, opts.MaxConnections),
		drain:   make(chan struct{}),
		clients: map[*client]struct{}{},
		private: privateAddresses{apps: map[netip.Addr][]string{}},
		claims:  claims{changed: make(chan struct{}, 1), byApp: map[string][]machine.Port{}},
		certs:   certs.NewTable(opts.Records, opts.Logger),
		http2:   h2.NewServer(opts.SilenceTimeout, slog.NewLogLogger(opts.Logger.Handler(), slog.LevelDebug)),
	}
	p.tls = &tls.Config{GetConfigForClient: configForClient}
	p.listeners, p.withdrawal = map[net.Listener]struct{}{}, make(chan struct{})
	p.problem.Store(&errStarting)
	p.metrics = newMetrics(opts.Metrics, func() int { return len(p.allClients()) }, p.bodies, p.certs)
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p
}

// survive is deferred by every goroutine that handles a client's bytes, so that
// a bug costs one connection and not the process.
func (p *Proxy) survive() {
	if r := recover(); r != nil {
		p.metrics.panics.Inc()
		p.opts.Logger.Error("a connection was dropped after a panic", "panic", r, "stack", string(debug.Stack()))
	}
}
