package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"rouse/internal/api"
	"rouse/internal/machine"
	"rouse/internal/peer"
)

// listen opens every port but gossip's. Connections wait there until serve.
func (n *Node) listen() (err error) {
	c := n.config
	if n.self.Edge {
		if n.visitors, err = net.Listen("tcp", c.HTTP); err != nil {
			return fmt.Errorf("%w: choose another address with --http", err)
		}
		n.self.HTTP = n.visitors.Addr().String()
	}
	if n.apiListener, err = net.Listen("tcp", c.API); err != nil {
		return fmt.Errorf("%w: choose another address with --api", err)
	}
	if !c.Bind.IsValid() {
		return nil
	}
	if n.edges, err = net.Listen("tcp", peer.RequestPort.Of(c.Bind).String()); err == nil {
		n.beats, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(peer.RequestPort.Of(c.Bind)))
	}
	if err == nil {
		n.fleet.Control, err = peer.Listen(c.Key, c.Name, c.Bind, c.Logger)
	}
	if err != nil {
		return fmt.Errorf("%w: choose another address with --bind, which takes %d ports in a row", err, peer.Ports)
	}
	return nil
}

// maxConnections counts two descriptors for a client, and leaves a quarter of
// them all for supervisors, the log and the API.
func maxConnections() int {
	limit := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	return int(min(limit.Cur, 1<<20) * 3 / 8)
}

func (n *Node) newAPI() *api.Server {
	return &api.Server{
		Fleet: &n.fleet, AppURL: n.AppURL, Metrics: promhttp.HandlerFor(n.registry, promhttp.HandlerOpts{}), Logger: n.config.Logger,
	}
}

func (n *Node) serveAPI(routes *api.Server) {
	var requests context.Context
	requests, n.endAPIRequests = context.WithCancel(context.Background())
	n.api = &http.Server{
		Handler:           routes.Handler(),
		ReadHeaderTimeout: n.config.HeadTimeout,
		IdleTimeout:       2 * time.Minute,
		BaseContext:       func(net.Listener) context.Context { return requests },
		ErrorLog:          slog.NewLogLogger(n.config.Logger.Handler(), slog.LevelWarn),
	}
	n.apiServing.Go(func() {
		if err := n.api.Serve(n.apiListener); !errors.Is(err, http.ErrServerClosed) {
			n.config.Logger.Error("the API has stopped", "error", err)
		}
	})
}

// HTTPAddr is the address at which an edge listens for visitors.
func (n *Node) HTTPAddr() string { return n.self.HTTP }

// APIURL is the base URL of the API.
func (n *Node) APIURL() string { return "http://" + n.apiListener.Addr().String() }

// AppURL is where an app answers, with the port of the nearest edge.
func (n *Node) AppURL(app string) string {
	url, addr := "http://"+app+"."+n.config.Domain, n.self.HTTP
	if !n.self.Edge {
		if edges := n.fleet.Nearest(func(p machine.Peer) bool { return p.Edge }); len(edges) > 0 {
			addr = edges[0].HTTP
		}
	}
	if _, port, _ := net.SplitHostPort(addr); port != "80" && port != "" {
		url += ":" + port
	}
	return url
}
