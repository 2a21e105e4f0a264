package loadtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"rouse/internal/lab/example"
	"rouse/internal/lab/selfsigned"
	"rouse/internal/lab/visitor"
	"rouse/loadtest/internal/competitors"
	"rouse/loadtest/internal/cpu"
	"rouse/loadtest/internal/loadgen"
)

var (
	allPeers, fastPeers  = competitors.All, competitors.All[:2]
	edgeFlags, hostFlags = []string{"--roles", "edge"}, []string{"--roles", "host"}
)

func meshed(flags []string) []string { return slices.Concat(flags, []string{"--mesh", "wireguard"}) }

// track is one course of a race, with nodes and peers of its own.
type track struct {
	*trial
	course                 string
	proxyCores, otherCores []int
	app                    app
	appAddr                string
	peers                  []*competitors.Proxy
	// certificate is the app's, once the course has TLS.
	certificate *selfsigned.Certificate
}

// contender is one or more processes in front of the example app.
type contender struct {
	key, name string
	edge      loadgen.Edge
	pids      []int
	app       loadgen.App
	// loop is the load under which its cost is measured.
	loop loadgen.ClosedLoop
}

// cpuSeconds returns their user and system time during act.
func (c *contender) cpuSeconds(act func() error) (seconds float64, err error) {
	add := func(sign float64) {
		for _, pid := range c.pids {
			used, failed := cpu.Used(pid)
			seconds = seconds + sign*used.Seconds()
			err = errors.Join(err, failed)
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

// startNodes starts a node for each list of flags, and returns their process ids.
func (k *track) startNodes(ctx context.Context, nodes ...[]string) (pids []int, err error) {
	for i, flags := range nodes {
		n, err := k.addNode(fmt.Sprint("node-", i), "local", flags...)
		if err == nil {
			err = cpu.StartOn(k.proxyCores, n.Start)
		}
		if err != nil {
			return nil, err
		}
		pids = append(pids, n.PID())
	}
	return pids, k.start(ctx)
}

// startRouse starts a node for each list of flags, and the app.
func (k *track) startRouse(ctx context.Context, key, name string, nodes ...[]string) (*contender, error) {
	pids, err := k.startNodes(ctx, nodes...)
	if err != nil {
		return nil, err
	}
	k.app, err = k.deploy(ctx, k.config())
	if err != nil {
		return nil, err
	}
	about, err := visitor.Get(ctx, k.node().HTTP, k.app.Host, example.AboutPath)
	if err != nil {
		return nil, err
	}
	c := &contender{key: key, name: name, edge: k.edges[0], pids: pids, app: k.app.App, loop: loadgen.Saturate}
	return c, k.adoptApp(about.Body)
}

// adoptApp takes the app's process id and port, as the app tells them. It notes the address
// for the peers, and moves the app off the core that it inherited from its node.
func (k *track) adoptApp(about string) error {
	var pid, port int
	if _, err := fmt.Sscan(about, &pid, &port); err != nil {
		return err
	}
	k.appAddr = fmt.Sprint("127.0.0.1:", port)
	return cpu.Pin(pid, k.otherCores)
}

// installed warns of a peer that is not.
func (k *track) installed(kind competitors.Kind) bool {
	_, found := kind.Find()
	if warning := kind.Key + " is not in PATH, and is left out"; !found && !slices.Contains(k.report.Warnings, warning) {
		k.report.Warnf("%s", warning)
	}
	return found
}

// startProxy returns once the peer listens. The track closes it in the end.
func (k *track) startProxy(ctx context.Context, kind competitors.Kind, setup competitors.Setup) (p *competitors.Proxy, err error) {
	err = cpu.StartOn(k.proxyCores, func() (err error) {
		p, err = kind.Start(ctx, k.dir, setup)
		return err
	})
	if p != nil {
		k.peers = append(k.peers, p)
	}
	return p, err
}

// startPeer returns nil for one that is not installed.
func (k *track) startPeer(ctx context.Context, kind competitors.Kind, setup competitors.Setup) (*contender, error) {
	if !k.installed(kind) {
		return nil, nil
	}
	p, err := k.startProxy(ctx, kind, setup)
	if err != nil {
		return nil, err
	}
	c := &contender{key: kind.Key, name: p.Name, edge: loadgen.Edge{Addr: p.Addr}, pids: []int{p.PID()}, app: k.app.App, loop: loadgen.Saturate}
	if setup.Certificate != nil { // nginx and HAProxy serve as soon as they listen
		c.edge = k.secureEdge(p.Addr)
		return c, nil
	}
	return c, await(ctx, func() error { return loadgen.Once(ctx, c.edge, c.app).Err() })
}

// startChain starts two of a kind, with outer in front of inner. It returns nil if that is not installed.
func (k *track) startChain(ctx context.Context, kind competitors.Kind, outer, inner competitors.Setup) (*contender, error) {
	if !k.installed(kind) {
		return nil, nil
	}
	behind, err := k.startProxy(ctx, kind, inner)
	if err != nil {
		return nil, err
	}
	outer.Upstream = behind.Addr
	chain, err := k.startPeer(ctx, kind, outer)
	if chain == nil || err != nil {
		return nil, err
	}
	chain.name = "two chained " + chain.name
	chain.pids = append(chain.pids, behind.PID())
	return chain, nil
}

// addPeers returns field, and then those of some peers that are installed, in front of the app.
func (k *track) addPeers(ctx context.Context, field []*contender, kinds []competitors.Kind, setup competitors.Setup) ([]*contender, error) {
	setup.Upstream = k.appAddr
	for _, kind := range kinds {
		peer, err := k.startPeer(ctx, kind, setup)
		if err != nil {
			return nil, err
		}
		if peer != nil {
			field = append(field, peer)
		}
	}
	return field, nil
}

// lineUp returns one node with both roles, and then some peers.
func (k *track) lineUp(ctx context.Context, kinds []competitors.Kind) ([]*contender, error) {
	rouse, err := k.startRouse(ctx, "rouse", "rouse", nil)
	if err != nil {
		return nil, err
	}
	return k.addPeers(ctx, []*contender{rouse}, kinds, competitors.Setup{})
}

// qualify puts the course's name before each contender's key, which keeps courses apart in a report.
func (k *track) qualify(field []*contender) {
	for _, c := range field {
		c.key = strings.ReplaceAll(k.course, "-", "_") + "_" + c.key
	}
}
