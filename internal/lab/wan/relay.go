package wan

import (
	"cmp"
	"net"
	"slices"
	"sync"
	"time"

	"rouse/internal/peer"
)

const (
	chunkSize = 32 << 10
	// maxInTransit is how many chunks or datagrams may be on their way in one direction.
	maxInTransit = 256
)

// relayGossip sends each on from its sender's advertised address, so that an
// answer comes back through a relay too.
func (n *Network) relayGossip(to *Site) {
	buffer := make([]byte, 64<<10)
	onTheirWay := make(chan struct{}, maxInTransit)
	for {
		size, source, err := to.gossip.ReadFromUDPAddrPort(buffer)
		if err != nil {
			return
		}
		from := cmp.Or(n.siteAt(source), to)
		delay, cut := n.linkState(direction{from, to}, peer.GossipPort)
		if cut != nil || len(onTheirWay) == maxInTransit {
			continue
		}
		onTheirWay <- struct{}{}
		datagram := slices.Clone(buffer[:size])
		n.work.Go(func() {
			if n.sleep(delay) {
				_, _ = from.gossip.WriteToUDPAddrPort(datagram, to.Bind)
			}
			<-onTheirWay
		})
	}
}

// relayHeartbeats carries each heartbeat and its answer on a socket of their own.
func (n *Network) relayHeartbeats(to *Site) {
	onTheirWay := make(chan struct{}, maxInTransit)
	for {
		beat := make([]byte, 256)
		size, source, err := to.heartbeats.ReadFromUDPAddrPort(beat)
		if err != nil {
			return
		}
		way := direction{n.siteAt(source), to}
		delay, cut := n.linkState(way, peer.RequestPort)
		if cut != nil || len(onTheirWay) == maxInTransit {
			continue
		}
		onward, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(peer.RequestPort.Of(to.Bind)))
		if err != nil {
			continue
		}
		onTheirWay <- struct{}{}
		n.goWithSocket(onward, func() {
			defer func() { <-onTheirWay }()
			if !n.sleep(delay) || onward.SetDeadline(time.Now().Add(time.Second)) != nil {
				return
			}
			_, _ = onward.Write(beat[:size])
			if size, err := onward.Read(beat); err == nil && n.sleep(delay) {
				_, _ = to.heartbeats.WriteToUDPAddrPort(beat[:size], source)
			}
		})
	}
}

func (n *Network) relayConnections(listener *net.TCPListener, to *Site, port peer.Port) {
	for {
		caller, err := listener.AcceptTCP()
		if err != nil {
			return
		}
		n.goWithSocket(caller, func() { n.relayConnection(caller, to, port) })
	}
}

func (n *Network) relayConnection(caller *net.TCPConn, to *Site, port peer.Port) {
	way := direction{n.siteAt(caller.RemoteAddr().(*net.TCPAddr).AddrPort()), to}
	delay, _ := n.linkState(way, port)
	if !n.sleep(2*delay) || !n.awaitOpen(way, port) { // a real handshake takes a round trip
		return
	}
	conn, err := new(net.Dialer).DialContext(n.ctx, "tcp", port.Of(to.Bind).String())
	if err != nil {
		return
	}
	callee := conn.(*net.TCPConn)
	var back sync.WaitGroup
	back.Add(1)
	sent := make(chan struct{})
	n.goWithSocket(callee, func() {
		defer back.Done()
		n.pump(caller, callee, way, port)
		<-sent
	})
	n.pump(callee, caller, way, port)
	close(sent)
	back.Wait()
}

type chunk struct {
	data []byte // empty at the end
	due  time.Time
}

// pump carries one direction of a connection, and then its end.
func (n *Network) pump(to, from *net.TCPConn, way direction, port peer.Port) {
	chunks := make(chan chunk, maxInTransit)
	var reading sync.WaitGroup
	defer reading.Wait()
	reading.Go(func() {
		defer close(chunks)
		for buffer := make([]byte, chunkSize); ; {
			size, _ := from.Read(buffer)
			delay, _ := n.linkState(way, port)
			chunks <- (chunk{slices.Clone(buffer[:size]), time.Now().Add(delay)})
			if size == 0 {
				return
			}
		}
	})
	delivering := true
	for c := range chunks {
		delivering = delivering && n.sleep(time.Until(c.due)) && n.awaitOpen(way, port)
		if !delivering {
			continue
		}
		if len(c.data) == 0 {
			_ = to.CloseWrite()
		} else if _, err := to.Write(c.data); err != nil {
			delivering = false
			_ = from.CloseRead()
		}
	}
}

func (n *Network) sleep(d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-n.ctx.Done():
		}
	}
	return n.ctx.Err() == nil
}

func (n *Network) awaitOpen(way direction, port peer.Port) bool {
	for _, cut := n.linkState(way, port); cut != nil; _, cut = n.linkState(way, port) {
		select {
		case <-cut:
		case <-n.ctx.Done():
			return false
		}
	}
	return true
}
