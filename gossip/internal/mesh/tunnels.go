package mesh

import (
	"cmp"
	"net"
	"time"

	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"rouse/internal/model/cluster"
	"rouse/internal/peer"
)

// When two peers begin a handshake at once, both fail, and WireGuard waits 5 s to try again. It
// waits as long if the other peer has not heard of this one's key yet. So only the node that has
// been up longer initiates, and it retries sooner than WireGuard would. The other node learns the
// endpoint from that handshake, and is configured with it only as a last resort.
const (
	firstRetryDelay  = 250 * time.Millisecond
	handshakeTimeout = 5 * time.Second
	// keepalive also keeps the session fresh, so that no request waits for a handshake.
	keepalive = 25 * time.Second
	// A tunnel that works has a handshake every two minutes.
	maxHandshakeAge = 200 * time.Second
	// The device is polled at these intervals: while a tunnel is new, while a tunnel to a live
	// node is down, and otherwise.
	pollWhileConnecting = 50 * time.Millisecond
	pollWhileDown       = time.Second
	pollWhileIdle       = 30 * time.Second
)

// tunnel tracks the attempts to reach one start of another node, until the first handshake.
type tunnel struct {
	began, retryAt time.Time
	overdue        bool
}

// planner decides what to change in the device. It does no I/O.
type planner struct {
	self    cluster.Mesh
	tunnels map[wgtypes.Key]*tunnel
	// inheritedAt is when the node was upgraded, if it was. Peers from before then do not know that their sessions are gone.
	inheritedAt time.Time
}

type plan struct {
	changes []wgtypes.PeerConfig
	// overdue has the live nodes that have just run out of time for a first handshake.
	overdue []cluster.Member
	// up has the keys of the tunnels that work.
	up map[string]bool
	// pollInterval is how soon to poll the device again. next, if set, is when a change will be due.
	pollInterval time.Duration
	next         time.Time
}

func (p *plan) runAgainBy(t time.Time) {
	if p.next.IsZero() || t.Before(p.next) {
		p.next = t
	}
}

func (pl *planner) plan(peers []cluster.Member, configured []wgtypes.Peer, now time.Time) (p plan) {
	has := map[wgtypes.Key]*wgtypes.Peer{}
	p.up = map[string]bool{}
	p.pollInterval = pollWhileIdle
	for i := range configured {
		has[configured[i].PublicKey] = &configured[i]
	}
	for _, other := range peers {
		key, err := wgtypes.ParseKey(other.Mesh.Key)
		if err != nil || other.Mesh.Key == pl.self.Key {
			continue
		}
		pl.planTunnel(&p, key, other, has[key], now)
		switch {
		case has[key] != nil && now.Sub(has[key].LastHandshakeTime) < maxHandshakeAge:
			p.up[other.Mesh.Key] = true
		case other.Alive && now.Sub(pl.tunnels[key].began) < handshakeTimeout:
			p.pollInterval = pollWhileConnecting
		case other.Alive:
			p.pollInterval = min(p.pollInterval, pollWhileDown)
		}
		delete(has, key)
	}
	for key := range has {
		delete(pl.tunnels, key)
		p.changes = append(p.changes, wgtypes.PeerConfig{PublicKey: key, Remove: true})
	}
	return p
}

func (pl *planner) planTunnel(p *plan, key wgtypes.Key, other cluster.Member, has *wgtypes.Peer, now time.Time) {
	t := pl.tunnels[key]
	initiates := cmp.Or(pl.self.Since.Compare(other.Mesh.Since), cmp.Compare(pl.self.Key, other.Mesh.Key)) < 0 ||
		other.Mesh.Since.Before(pl.inheritedAt)
	switch {
	case has == nil || t == nil:
		t = &tunnel{began: now, retryAt: now.Add(firstRetryDelay + 2*(other.RoundTrip%cluster.Unmeasured))}
		pl.tunnels[key] = t
		p.changes = append(p.changes, peerConfig(key, other, initiates))
	case !has.LastHandshakeTime.IsZero(), t.overdue:
		return
	case !other.Alive:
		t.began = time.Time{}
		t.retryAt = now
		return
	case t.began.IsZero(): // the timeout starts when the node is heard from
		t.began = now
	case now.Sub(t.began) >= handshakeTimeout:
		t.overdue = true
		p.overdue = append(p.overdue, other)
		p.changes = append(p.changes, peerConfig(key, other, true))
		return
	case initiates && !now.Before(t.retryAt):
		t.retryAt = now.Add(max(firstRetryDelay, now.Sub(t.began)))
		p.changes = append(p.changes, wgtypes.PeerConfig{PublicKey: key, Remove: true}, peerConfig(key, other, true))
	}
	p.runAgainBy(t.began.Add(handshakeTimeout))
	if initiates {
		p.runAgainBy(t.retryAt)
	}
}

func peerConfig(key wgtypes.Key, other cluster.Member, initiates bool) wgtypes.PeerConfig {
	config := wgtypes.PeerConfig{PublicKey: key, AllowedIPs: []net.IPNet{{IP: addressOf(key).AsSlice(), Mask: net.CIDRMask(128, 128)}}}
	if initiates {
		config.Endpoint = net.UDPAddrFromAddrPort(peer.MeshPort.Of(other.Addr))
		config.PersistentKeepaliveInterval = new(keepalive)
	}
	return config
}
