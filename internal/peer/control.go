package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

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

// A connection that has been silent is pinged, and closed if that gets no answer.
var keepAlive = http.HTTP2Config{SendPingTimeout: 5 * time.Second, PingTimeout: 5 * time.Second, MaxConcurrentStreams: 1000}

// Target is a node to call. Without a Name, whichever node is at Addr answers.
type Target struct {
	Name string         `json:"name"`
	Addr netip.AddrPort `json:"addr"`
}

// TargetOf returns the way to a node, which is through the mesh if it has one.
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
	// mesh, if valid, is the node's address there.
	mesh    netip.AddrPort
	server  *http.Server
	serving sync.WaitGroup
	life    context.Context // of the connections that it makes
	end     context.CancelFunc
}

// GossipPath begins the only calls that a node in a mesh also takes outside it, since
// they carry the mesh's own keys.
const GossipPath = "/v1/gossip/"

// Listen opens a node's control port, and also in the mesh if that address is valid.
// Calls wait there until Serve.
func Listen(key *Key, name string, bind, mesh netip.AddrPort, logger *slog.Logger) (*Control, error) {
	c := &Control{name: name, tls: key.tlsConfig(), routes: http.NewServeMux(), mesh: mesh}
	addrs := []netip.AddrPort{bind}
	if mesh.IsValid() && !bind.Addr().IsUnspecified() {
		addrs = append(addrs, mesh)
	}
	for _, addr := range addrs {
		listener, err := net.Listen("tcp", ControlPort.Of(addr).String())
		if err != nil {
			c.closeListeners()
			return nil, err
		}
		c.listeners = append(c.listeners, listener)
	}
	onlyHTTP2 := &http.Protocols{}
	onlyHTTP2.SetHTTP2(true)
	c.life, c.end = context.WithCancel(context.Background())
	c.transport = &http.Transport{
		Protocols: onlyHTTP2, HTTP2: &keepAlive, IdleConnTimeout: idleTimeout, DisableCompression: true,
		DialTLSContext: func(ctx context.Context, _, addr string) (net.Conn, error) {
			conn, err := c.dial(ctx, bind, addr)
			if err != nil {
				return nil, machine.Errorf(machine.ErrUnreachable, "%w", err)
			}
			return conn, nil
		},
	}
	c.server = &http.Server{
		Handler: http.HandlerFunc(c.serveCall), Protocols: onlyHTTP2, HTTP2: &keepAlive, TLSConfig: c.tls.Clone(),
		ReadHeaderTimeout: connectTimeout, IdleTimeout: 2 * idleTimeout,
		ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelDebug),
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
	conn := tls.Client(Until(c.life, socket), c.tls)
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
		writeFailure(w, errors.New("it takes this call only through the mesh"))
		return
	}
	c.routes.ServeHTTP(w, r)
}

func (c *Control) closeListeners() {
	for _, listener := range c.listeners {
		_ = listener.Close()
	}
}

// Close ends calls in both directions.
func (c *Control) Close() {
	_ = c.server.Close()
	c.closeListeners() // if it never served
	c.serving.Wait()
	c.end()
}

// Do sends req, whose URL needs only a path, to a node. It fails with
// ErrUnreachable if the node cannot have seen it, and otherwise ErrNoAnswer.
func (c *Control) Do(to Target, req *http.Request) (*http.Response, error) {
	req.URL.Scheme, req.URL.Host = "https", ControlPort.Of(to.Addr).String()
	req.Header.Set(calleeField, to.Name)
	resp, err := c.transport.RoundTrip(req)
	switch {
	case errors.Is(err, machine.ErrUnreachable):
		return nil, fmt.Errorf("%s cannot be reached: %w", to, err)
	case err != nil:
		return nil, machine.Errorf(machine.ErrNoAnswer, "%s did not answer: %w", to, err)
	case resp.StatusCode == http.StatusMisdirectedRequest:
		resp.Body.Close()
		return nil, machine.Errorf(machine.ErrUnreachable, "%s cannot be reached: another node has its address", to)
	}
	return resp, nil
}
