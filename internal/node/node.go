// Package node wires a host, its gates, the proxy and the API into one daemon.
package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"rouse/hostd"
	"rouse/internal/api"
	"rouse/internal/apps"
	"rouse/internal/machine"
	"rouse/proxy"
	"rouse/wakeup"
)

// ServingMessage is logged, with the addresses, once the node serves.
const ServingMessage = "node is serving"

// Node is a running daemon.
type Node struct {
	// Token is the admin token.
	Token string

	config         Config
	httpListener   net.Listener
	apiListener    net.Listener
	apps           *apps.Store
	host           *hostd.Host
	gates          *wakeup.Gates
	proxy          *proxy.Proxy
	api            *http.Server
	endAPIRequests context.CancelFunc
	apiServing     sync.WaitGroup
}

// Start opens the node's directory, recovers its machines and begins to serve.
func Start(config Config) (*Node, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	n := &Node{config: config}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	if err := n.open(registry); err != nil {
		return nil, errors.Join(err, n.release())
	}
	n.host.Recover()
	n.proxy.Serve(n.httpListener)
	n.serveAPI(registry)
	config.Logger.Info(ServingMessage, "name", config.Name, "region", config.Region,
		"http", n.httpListener.Addr().String(), "api", n.apiListener.Addr().String(), "token_file", tokenPath(config.Dir))
	return n, nil
}

func (n *Node) open(registry *prometheus.Registry) (err error) {
	c := n.config
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return fmt.Errorf("create the node's directory (--dir): %w", err)
	}
	// This file's lock keeps a second node out of the directory.
	if n.apps, err = apps.Open(filepath.Join(c.Dir, "apps.db")); err != nil {
		return err
	}
	if n.Token, err = loadToken(c.Dir); err != nil {
		return err
	}
	if n.httpListener, err = listen("--http", c.HTTP); err != nil {
		return err
	}
	if n.apiListener, err = listen("--api", c.API); err != nil {
		return err
	}
	n.proxy = proxy.New(proxy.Options{
		Domain: c.Domain, HeadTimeout: c.HeadTimeout, SilenceTimeout: c.SilenceTimeout,
		MaxConnections: maxConnections(), Logger: c.Logger, Metrics: registry,
	})
	n.gates = wakeup.NewGates(wakeup.Options{OnGate: n.proxy.SetRoute, OnWake: c.OnWake, Logger: c.Logger, Metrics: registry})
	n.host, err = hostd.Open(hostd.Options{
		Dir: c.Dir, Name: c.Name, Region: c.Region, Driver: c.Driver, Tethered: c.Tethered,
		Gate: observedGates{n.gates, c.OnChange}, Logger: c.Logger, Metrics: registry,
	})
	if err != nil {
		return err
	}
	n.gates.SetHost(n.host)
	return n.restoreApps()
}

// restoreApps keeps a lost apps.db from hiding machines, which may be running.
func (n *Node) restoreApps() error {
	for _, name := range n.host.Apps() {
		_, err := n.apps.Get(name)
		if errors.Is(err, machine.ErrNotFound) {
			n.config.Logger.Warn("an app with machines was missing from apps.db, and is restored", "app", name)
			_, err = n.apps.Create(name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// observedGates also shows the host's changes to Config.OnChange.
type observedGates struct {
	*wakeup.Gates
	also func(machine.Status)
}

func (o observedGates) Observe(status machine.Status) {
	o.Gates.Observe(status)
	if o.also != nil {
		o.also(status)
	}
}

func listen(flag, addr string) (net.Listener, error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("%w: choose another address with %s", err, flag)
	}
	return listener, nil
}

// maxConnections counts two descriptors for a client, and leaves a quarter of
// them all for supervisors, the log and the API.
func maxConnections() int {
	limit := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	return int(min(limit.Cur, 1<<20) * 3 / 8)
}

func (n *Node) serveAPI(registry *prometheus.Registry) {
	routes := &api.Server{
		Token: n.Token, Region: n.config.Region, Host: n.host, Apps: n.apps, AppURL: n.AppURL,
		Metrics: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), Logger: n.config.Logger,
	}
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

// HTTPAddr is the address at which the proxy listens.
func (n *Node) HTTPAddr() string { return n.httpListener.Addr().String() }

// APIURL is the base URL of the API.
func (n *Node) APIURL() string { return "http://" + n.apiListener.Addr().String() }

// AppURL is where an app answers.
func (n *Node) AppURL(app string) string {
	url := "http://" + app + "." + n.config.Domain
	if _, port, _ := net.SplitHostPort(n.HTTPAddr()); port != "80" {
		url += ":" + port
	}
	return url
}

// Shutdown lets requests finish until ctx ends, and leaves machines as they are.
func (n *Node) Shutdown(ctx context.Context) error {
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
	return n.release()
}

// release closes whatever has been opened.
func (n *Node) release() (err error) {
	for _, listener := range []net.Listener{n.httpListener, n.apiListener} {
		if listener != nil {
			_ = listener.Close() // a server that ran has closed it
		}
	}
	if n.host != nil {
		err = n.host.Close() // first, since it ends the calls that the gates wait for
	}
	if n.gates != nil {
		n.gates.Close()
	}
	if n.apps != nil {
		err = errors.Join(err, n.apps.Close())
	}
	return err
}
