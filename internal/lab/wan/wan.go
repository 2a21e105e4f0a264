// Package wan puts distance and faults between nodes on one Linux machine, with
// no privilege. Each node binds one loopback address and advertises another,
// where a relay listens. The relay tells by the source address who is calling.
package wan

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"rouse/internal/peer"
)

var allPorts = []peer.Port{peer.GossipPort, peer.RequestPort, peer.ControlPort}

// LoopbackAddr returns an address for --bind. It is one of so many that no other
// program or test is likely to have it.
func LoopbackAddr() netip.AddrPort {
	octet := func() byte { return byte(1 + rand.IntN(254)) }
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, octet(), octet(), octet()}), uint16(10_000+rand.IntN(20_000)))
}

// Site is a node's place on a Network.
type Site struct {
	Bind, Advertise    netip.AddrPort
	gossip, heartbeats *net.UDPConn
}

type direction struct{ from, to *Site }

// link is the way from one site to another.
type link struct {
	delay time.Duration
	cut   []peer.Port
}

// Network is safe for concurrent use.
type Network struct {
	ctx    context.Context
	cancel context.CancelFunc
	work   sync.WaitGroup

	mu      sync.Mutex // guards the rest
	sites   map[netip.Addr]*Site
	links   map[direction]link
	changed chan struct{} // closed and replaced when a link changes
}

// New returns a Network, which the caller closes.
func New() *Network {
	n := &Network{sites: map[netip.Addr]*Site{}, links: map[direction]link{}, changed: make(chan struct{})}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	return n
}

// Close ends the relays and their connections.
func (n *Network) Close() {
	n.cancel()
	n.work.Wait()
}

// Add returns a new site, at no distance from the others.
func (n *Network) Add() (site *Site, err error) {
	site = &Site{Bind: LoopbackAddr(), Advertise: LoopbackAddr()}
	if site.gossip, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(site.Advertise)); err != nil {
		return nil, fmt.Errorf("simulate a network, which needs all of 127.0.0.0/8 as on Linux: %w", err)
	}
	n.goWithSocket(site.gossip, func() { n.relayGossip(site) })
	if site.heartbeats, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(peer.RequestPort.Of(site.Advertise))); err != nil {
		return nil, err
	}
	n.goWithSocket(site.heartbeats, func() { n.relayHeartbeats(site) })
	for _, port := range allPorts {
		listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(port.Of(site.Advertise)))
		if err != nil {
			return nil, err
		}
		n.goWithSocket(listener, func() { n.relayConnections(listener, site, port) })
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.sites[site.Bind.Addr()] = site
	return site, nil
}

// goWithSocket runs task in the background, and closes socket when it or the network ends.
func (n *Network) goWithSocket(socket io.Closer, task func()) {
	n.work.Go(func() {
		defer context.AfterFunc(n.ctx, func() { socket.Close() })()
		defer socket.Close()
		task()
	})
}

// SetRoundTrip sets the distance between two sites.
func (n *Network) SetRoundTrip(a, b *Site, roundTrip time.Duration) {
	n.change(a, b, func(l *link) { l.delay = roundTrip / 2 })
}

// Cut silences some ports between two sites, or with none given all of them.
// Datagrams are lost, and connections stall.
func (n *Network) Cut(a, b *Site, ports ...peer.Port) {
	if len(ports) == 0 {
		ports = allPorts
	}
	n.change(a, b, func(l *link) { l.cut = ports })
}

// Heal undoes Cut.
func (n *Network) Heal(a, b *Site) { n.change(a, b, func(l *link) { l.cut = nil }) }

func (n *Network) change(a, b *Site, change func(*link)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.links[direction{a, b}]
	change(&l)
	n.links[direction{a, b}] = l
	n.links[direction{b, a}] = l
	close(n.changed)
	n.changed = make(chan struct{})
}

// linkState returns a link's delay, and if it is cut a channel that closes when it
// may no longer be.
func (n *Network) linkState(p direction, port peer.Port) (delay time.Duration, cut <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if slices.Contains(n.links[p].cut, port) {
		cut = n.changed
	}
	return n.links[p].delay, cut
}

func (n *Network) siteAt(addr netip.AddrPort) *Site {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.sites[addr.Addr().Unmap()]
}
