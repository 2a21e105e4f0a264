package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"rouse/internal/base/sockets"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

const (
	connectTimeout = 5 * time.Second
	idleTimeout    = 5 * time.Minute
	// calleeField names the node that a call is meant for, since another may
	// have taken over its address.
	calleeField = "Rouse-Node"
)

// keepAlive pings a connection that has been idle, and closes it if no answer comes. Its frames are
// large enough for those of a channel.
var keepAlive = http.HTTP2Config{SendPingTimeout: 5 * time.Second, PingTimeout: 5 * time.Second, MaxConcurrentStreams: 1000, MaxReadFrameSize: 1 << 20}

// Target is a node to call. Without a Name, whichever node is at Addr answers.
type Target struct {
	Name string         `json:"name"`
	Addr netip.AddrPort `json:"addr"`
}

// TargetOf returns a node's name and address. The address is in the mesh if the node has one.
func TargetOf(node *cluster.Node) Target { return Target{node.Name, node.PrivateAddr()} }

func (t Target) String() string {
	if t.Name == "" {
		return "the node at " + t.Addr.String()
	}
	return "node " + t.Name
}

// Control carries calls between nodes, as HTTP/2 over TLS. Whoever has the
// cluster key may make any call.
type Control struct {
	name      string
	tls       *tls.Config
	routes    *http.ServeMux
	transport *http.Transport
	listeners []net.Listener
	// mesh, if valid, is the node's address in the mesh.
	mesh        netip.AddrPort
	changes     atomic.Int64 // counts the calls that make it Busy
	server      *http.Server
	serving     sync.WaitGroup
	outbound    context.Context // ends the connections that this node has dialed
	endOutbound context.CancelFunc
}

// GossipPath is the prefix of the only calls that a node in a mesh also accepts outside
// the mesh, since gossip is how nodes learn the mesh's keys.
const GossipPath = "/v1/gossip/"

// Listen opens a node's control port at bind, and also at mesh if that address is valid.
// Calls wait in the listeners' backlog until Serve.
func Listen(key *Key, name string, bind, mesh netip.AddrPort, listeners *sockets.Set, logger *slog.Logger) (*Control, error) {
	c := &Control{name: name, tls: key.tlsConfig(), routes: http.NewServeMux(), mesh: mesh}
	addrs := []netip.AddrPort{bind}
	if mesh.IsValid() && !bind.Addr().IsUnspecified() {
		addrs = append(addrs, mesh)
	}
	for _, addr := range addrs {
		listener, err := listeners.Listen("control", "tcp", ControlPort.Of(addr).String())
		if err != nil {
			c.closeListeners()
			return nil, err
		}
		c.listeners = append(c.listeners, listener)
	}
	onlyHTTP2 := &http.Protocols{}
	onlyHTTP2.SetHTTP2(true)
	c.outbound, c.endOutbound = context.WithCancel(context.Background())
	c.transport = &http.Transport{
		Protocols:          onlyHTTP2,
		HTTP2:              &keepAlive,
		IdleConnTimeout:    idleTimeout,
		DisableCompression: true,
		DialTLSContext: func(ctx context.Context, _, addr string) (net.Conn, error) {
			conn, err := c.dial(ctx, bind, addr)
			if err != nil {
				return nil, machine.Errorf(machine.ErrUnreachable, "%w", err)
			}
			return conn, nil
		},
	}
	c.server = &http.Server{
		Handler:           http.HandlerFunc(c.serveCall),
		Protocols:         onlyHTTP2,
		HTTP2:             &keepAlive,
		TLSConfig:         c.tls.Clone(),
		ReadHeaderTimeout: connectTimeout,
		IdleTimeout:       2 * idleTimeout,
		ErrorLog:          slog.NewLogLogger(logger.Handler(), slog.LevelDebug),
	}
	return c, nil
}

func (c *Control) dial(ctx context.Context, bind netip.AddrPort, addr string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if to, _ := netip.ParseAddrPort(addr); c.mesh.IsValid() && to.Addr().IsLinkLocalUnicast() && to.Addr().Is6() {
		bind = c.mesh
	}
	socket, err := Dialer(bind).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(Until(c.outbound, socket), c.tls)
	if err := conn.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// Handle adds a route, as http.ServeMux does.
func (c *Control) Handle(pattern string, handler http.Handler) { c.routes.Handle(pattern, handler) }

// Serve answers calls in the background, until Close.
func (c *Control) Serve() {
	for _, listener := range c.listeners {
		c.serving.Go(func() { _ = c.server.Serve(tls.NewListener(listener, c.tls)) }) // it ends only by Close
	}
}

func (c *Control) serveCall(w http.ResponseWriter, r *http.Request) {
	if callee := r.Header.Get(calleeField); callee != "" && callee != c.name {
		w.WriteHeader(http.StatusMisdirectedRequest)
		return
	}
	local := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr).AddrPort().Addr()
	if c.mesh.IsValid() && local.WithZone("") != c.mesh.Addr().WithZone("") && !strings.HasPrefix(r.URL.Path, GossipPath) {
		writeError(w, errors.New("it takes this call only through the mesh"))
		return
	}
	if r.Method != http.MethodGet && !strings.HasPrefix(r.URL.Path, GossipPath) {
		c.changes.Add(1)
		defer c.changes.Add(-1)
	}
	c.routes.ServeHTTP(w, r)
}

// Busy reports whether another node's call that may change something is under way.
func (c *Control) Busy() bool { return c.changes.Load() > 0 }

// Drain takes no more calls, and waits for those under way until ctx ends. Close is still needed.
func (c *Control) Drain(ctx context.Context) { _ = c.server.Shutdown(ctx) }

func (c *Control) closeListeners() {
	for _, listener := range c.listeners {
		_ = listener.Close()
	}
}

// Close ends calls in both directions.
func (c *Control) Close() {
	_ = c.server.Close()
	c.closeListeners() // in case Serve was never called
	c.serving.Wait()
	c.endOutbound()
}
