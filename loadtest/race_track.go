package loadtest

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"rouse/internal/api"
	"rouse/internal/example"
	"rouse/internal/selfsigned"
	"rouse/internal/visitor"
	"rouse/loadtest/internal/cpu"
	"rouse/loadtest/internal/generator"
	"rouse/loadtest/internal/peers"
)

var allPeers, fastPeers = peers.All, peers.All[:2]

// track is one course of a race, with nodes and peers of its own.
type track struct {
	*trial
	proxyCores, otherCores []int
	app                    app
	appAddr                string
	peers                  []*peers.Proxy
}

// contender is one or more processes in front of the example app.
type contender struct {
	key, name string
	edge      generator.Edge
	pids      []int
}

// cpuSeconds returns their user and system time during act.
func (c *contender) cpuSeconds(act func() error) (seconds float64, err error) {
	add := func(sign float64) {
		for _, pid := range c.pids {
			used, failed := cpu.Used(pid)
			seconds, err = seconds+sign*used.Seconds(), errors.Join(err, failed)
		}
	}
	add(-1)
	failed := act()
	add(1)
	return seconds, errors.Join(failed, err)
}

func (k *track) close() error {
	for _, p := range k.peers {
		p.Close()
	}
	return k.trial.close()
}

// startRouse starts a node for each list of flags, and the app.
func (k *track) startRouse(ctx context.Context, key, name string, nodes ...[]string) (c *contender, err error) {
	c = &contender{key: key, name: name}
	for i, flags := range nodes {
		n, err := k.addNode(fmt.Sprint("node-", i), "local", flags...)
		if err == nil {
			err = cpu.StartOn(k.proxyCores, n.Start)
		}
		if err != nil {
			return nil, err
		}
		c.pids = append(c.pids, n.PID())
	}
	if err := k.start(ctx); err != nil {
		return nil, err
	} else if k.app, err = k.deploy(ctx, k.config()); err != nil {
		return nil, err
	}
	about, err := visitor.Get(ctx, k.node().HTTP, k.app.Host, example.AboutPath)
	var pid, port int
	if err == nil {
		_, err = fmt.Sscan(about.Body, &pid, &port)
	}
	if err != nil {
		return nil, err
	}
	c.edge, k.appAddr = k.edges[0], fmt.Sprint("127.0.0.1:", port)
	return c, cpu.Pin(pid, k.otherCores) // it inherited the node's core
}

// startPeer returns nil for one that is not installed.
func (k *track) startPeer(ctx context.Context, kind peers.Kind, upstream string) (*contender, error) {
	if _, found := kind.Find(); !found {
		k.report.Warnf("%s is not in PATH, and is left out", kind.Key)
		return nil, nil
	}
	var p *peers.Proxy
	if err := cpu.StartOn(k.proxyCores, func() (err error) { p, err = kind.Start(ctx, k.dir, upstream); return err }); err != nil {
		return nil, err
	}
	k.peers = append(k.peers, p)
	c := &contender{kind.Key, p.Name, generator.Edge{Addr: p.Addr}, []int{p.PID()}}
	return c, await(ctx, func() error { return generator.Once(ctx, c.edge, k.app.App).Err() })
}

// lineUp returns one node with both roles, and then some peers.
func (k *track) lineUp(ctx context.Context, kinds []peers.Kind) ([]*contender, error) {
	rouse, err := k.startRouse(ctx, "rouse", "rouse", nil)
	field := []*contender{rouse}
	for i := 0; i < len(kinds) && err == nil; i++ {
		var peer *contender
		if peer, err = k.startPeer(ctx, kinds[i], k.appAddr); peer != nil {
			field = append(field, peer)
		}
	}
	return field, err
}

func (k *track) addChainedNginx(ctx context.Context, rouse *contender) ([]*contender, error) {
	inner, err := k.startPeer(ctx, peers.Nginx, k.appAddr)
	if inner == nil || err != nil {
		return []*contender{rouse}, err
	}
	outer, err := k.startPeer(ctx, peers.Nginx, inner.edge.Addr)
	if err != nil {
		return nil, err
	}
	return []*contender{rouse, {"hops_nginx", "two chained " + outer.name, outer.edge, append(outer.pids, inner.pids...)}}, nil
}

// runTLS races one node against itself. Its connections stay open, so it leaves handshakes out.
func (k *track) runTLS(ctx context.Context) error {
	const noAuthority = "https://127.0.0.1:1/"
	plain, err := k.startRouse(ctx, "clear", "rouse in clear", []string{"--https", "127.0.0.1:0", "--acme-ca", noAuthority})
	if err != nil {
		return err
	}
	own, err := selfsigned.New(24*time.Hour, k.app.Host)
	if err != nil {
		return err
	} else if _, err := k.Client.PutCertificate(ctx, k.app.Host, api.CertificateRequest{App: k.app.Name, Chain: own.Cert, Key: own.Key}); err != nil {
		return err
	}
	config := &tls.Config{RootCAs: own.Roots}
	return k.compareCosts(ctx, []*contender{
		plain,
		{"tls", "rouse with TLS", generator.Edge{Addr: k.node().HTTPS, TLS: config}, plain.pids},
		{"h2", "rouse with TLS and HTTP/2", generator.Edge{Addr: k.node().HTTPS, TLS: config, HTTP2: true}, plain.pids},
	})
}
