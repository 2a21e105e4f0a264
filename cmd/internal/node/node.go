// Package node wires a host, its gates, gossip, the proxy and the API into one
// daemon.
package node

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"rouse/cmd/internal/fleet"
	"rouse/gossip"
	"rouse/hostd"
	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
	"rouse/proxy"
	"rouse/standby"
	"rouse/wakeup"
)

// Node is a running daemon.
type Node struct {
	// Token is the admin token, if this node issued one.
	Token string

	config   Config
	self     cluster.Node
	lock     *os.File
	registry *prometheus.Registry
	fleet    fleet.Fleet
	watcher  *standby.Watcher
	proxy    *proxy.Proxy

	// visitors and secureVisitors are an edge's HTTP and HTTPS listeners.
	visitors, secureVisitors net.Listener
	// edges accepts links, and beats receives heartbeats. Both are nil on a node that stands alone.
	edges       net.Listener
	beats       *net.UDPConn
	beating     sync.WaitGroup
	apiListener net.Listener
	// lastReached is the host that reachesAHost found last.
	lastReached string
	// removed is closed if the node hears that it has been removed.
	removed chan struct{}
	removal sync.Once

	api            *http.Server
	endAPIRequests context.CancelFunc
	apiServing     sync.WaitGroup
}

// Start opens the node's directory, recovers its machines, joins its cluster and
// begins to serve. ctx bounds the join.
func Start(ctx context.Context, config Config) (*Node, error) {
	self, err := config.describe()
	if err != nil {
		return nil, err
	}
	n := &Node{config: config, self: self, registry: prometheus.NewRegistry(), removed: make(chan struct{})}
	n.registerMetrics()
	for _, step := range []func() error{n.openCluster, n.listen, n.openParts, func() error { return n.serve(ctx) }} {
		if err := step(); err != nil {
			return nil, errors.Join(err, n.abandon())
		}
	}
	details := []any{"release", self.Release, "name", self.Name, "region", self.Region, "http", n.self.HTTP, "api", n.apiListener.Addr().String()}
	if n.self.HTTPS != "" {
		details = append(details, "https", n.self.HTTPS)
	}
	if self.Addr.IsValid() {
		details = append(details, "cluster", self.Addr.String(), "nodes", len(n.fleet.Peers()))
	}
	if n.Token != "" {
		details = append(details, "token_file", tokenPath(config.Dir))
	}
	config.Logger.Info(api.ServingMessage, details...)
	return n, nil
}

func (n *Node) openCluster() (err error) {
	c := n.config
	if n.lock, err = lockDirectory(c.Dir); err != nil {
		return err
	}
	n.fleet.Self = c.Name
	n.fleet.Key = c.Key
	n.fleet.Bind = c.Bind
	sealKey, err := c.sealKey()
	if err != nil {
		return err
	}
	if n.fleet.Cluster, err = gossip.Open(gossip.Options{
		Dir:     c.Dir,
		Name:    c.Name,
		Key:     sealKey,
		Logger:  c.Logger,
		Metrics: n.registry,
	}); err != nil {
		return err
	}
	if n.fleet.Joined() && !c.Bind.IsValid() {
		c.Logger.Warn("this node has been in a cluster, and without --bind it stands alone")
	}
	return nil
}

// openParts makes the proxy, the market, the router, the gates, the host and the standby watcher,
// and connects them to each other.
func (n *Node) openParts() (err error) {
	c := n.config
	f := &n.fleet
	n.proxy = proxy.New(proxy.Options{
		Domain:         c.Domain,
		Region:         c.Region,
		ProxyProtocol:  c.ProxyProtocol,
		TrustedProxies: c.TrustedProxies,
		Records:        f,
		HeadTimeout:    c.HeadTimeout,
		SilenceTimeout: c.SilenceTimeout,
		MaxConnections: cmp.Or(c.MaxConnections, defaultMaxConnections()),
		Name:           c.Name,
		Bind:           f.Bind,
		Key:            c.Key,
		Witnesses:      f.AskWitnesses,
		Locate:         f.Locate,
		Logger:         c.Logger,
		Metrics:        n.registry,
	})
	keepLinks := n.proxy.KeepLinks
	if !n.self.Edge {
		keepLinks = func(*wakeup.Peer) {}
	}
	f.Market = wakeup.NewMarket(f)
	f.Router = wakeup.NewRouter(wakeup.RouterOptions{
		Name:     c.Name,
		Region:   c.Region,
		OnRoute:  n.proxy.SetRoute,
		OnConfig: n.proxy.SetConfig,
		OnPeer:   keepLinks,
		Cluster:  f,
		Logger:   c.Logger,
	})
	f.Gates = wakeup.NewGates(wakeup.Options{
		OnGate:   f.Router.SetGate,
		OnWake:   c.OnWake,
		OnLoad:   f.PublishLoad,
		Logger:   c.Logger,
		Metrics:  n.registry,
		WakeWith: f.WakeWith,
		Failover: func(ctx context.Context, app string) { n.watcher.Failover(ctx, app) },
	})
	f.Host, err = hostd.Open(hostd.Options{
		Dir:        c.Dir,
		Node:       n.self,
		Sandboxes:  n.sandboxes(),
		Tethered:   c.DieWithNode,
		FakeDriver: c.FakeDriver,
		IsApp:      func(name string) bool { return f.Router.Route(name) != nil },
		Gate:       publishingGates{f.Gates, n},
		Fetcher:    f,
		Unseal:     f.Unseal,
		KeptImages: f.ReleasedImages,
		Logger:     c.Logger,
		Metrics:    n.registry,
	})
	if err != nil {
		return err
	}
	f.Gates.SetHost(f.Host)
	n.watcher = standby.New(standby.Options{Name: c.Name, Cluster: f, Host: f.Host, Gates: f.Gates, Warmer: f.Host, Logger: c.Logger})
	return nil
}

// serve recovers the machines and joins the cluster. It accepts visitors last, when the node knows where their apps are.
func (n *Node) serve(ctx context.Context) error {
	c := n.config
	f := &n.fleet
	routes := n.newAPI()
	f.Host.Recover()
	var network *gossip.Network
	if f.Control != nil {
		network = &gossip.Network{Bind: c.Bind, Key: c.Key, Control: f.Control, Seeds: c.Join, Founder: c.isFirst()}
		f.Serve()
		f.Control.Handle("/v1/apps/", routes.PeerHandler())
		f.Control.Handle(api.ActivityPath, routes.PeerHandler())
		n.proxy.ServeEdges(n.edges)
		n.beating.Go(func() { c.Key.AnswerHeartbeats(n.beats, c.Name) })
	}
	// A founder issues its token before any node can join. Any other node loads its token after
	// joining, since only the cluster can tell it that it once issued one on a disk since lost.
	founds := c.isFirst() && !f.Joined()
	if founds {
		if err := n.loadToken(true); err != nil {
			return err
		}
	}
	if err := f.Start(ctx, n.self, observer{f.Router, n}, network); err != nil {
		return err
	}
	if err := n.loadToken(founds); err != nil {
		return err
	}
	if f.Removed() {
		return n.retire()
	}
	n.watcher.Start()
	for _, listener := range f.Host.PrivateListeners() {
		n.proxy.ServePrivate(listener, f.Host)
	}
	if n.self.Edge {
		if err := n.serveAsEdge(); err != nil {
			return err
		}
	}
	n.serveAPI(routes)
	return nil
}

// Withdraw tells routers and load balancers to send visitors elsewhere, and keeps serving
// for the withdraw delay. The caller then calls Shutdown.
func (n *Node) Withdraw() {
	if n.self.Edge {
		n.proxy.Withdraw()
		time.Sleep(n.config.WithdrawDelay)
	}
}

// Shutdown lets requests finish until ctx ends. It leaves machines as they are, unless the server is stopping too.
func (n *Node) Shutdown(ctx context.Context) error {
	n.fleet.Leave()
	n.endAPIRequests() // ends waits and log streams; operations go on
	n.apiServing.Go(func() {
		if n.api.Shutdown(ctx) != nil {
			_ = n.api.Close()
		}
	})
	if !n.proxy.Shutdown(ctx) {
		n.config.Logger.Warn("connections that were still open were cut off")
	}
	n.apiServing.Wait()
	n.suspendVMsIfServerStops()
	return n.release()
}

// abandon undoes a Start that failed.
func (n *Node) abandon() error {
	if n.proxy != nil {
		ended, cancel := context.WithCancel(context.Background())
		cancel()
		n.proxy.Shutdown(ended)
	}
	return n.release()
}

// release closes whatever has been opened.
func (n *Node) release() (err error) {
	f := &n.fleet
	for _, listener := range []net.Listener{n.visitors, n.secureVisitors, n.edges, n.apiListener} {
		if listener != nil {
			_ = listener.Close() // a server that ran has closed it
		}
	}
	if n.beats != nil {
		_ = n.beats.Close()
		n.beating.Wait()
	}
	if f.Control != nil {
		f.Control.Close()
	}
	if f.Host != nil {
		err = f.Host.Close() // it ends the calls that the gates and the router wait for
		n.watcher.Close()
	}
	if f.Gates != nil {
		f.Gates.Close()
		f.Router.Close()
	}
	if f.Cluster != nil {
		err = errors.Join(err, f.Close())
	}
	n.lock.Close()
	return err
}
