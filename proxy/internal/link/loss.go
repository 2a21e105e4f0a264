package link

import (
	"context"
	"sync"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
	"rouse/internal/peer"
)

// handleLoss returns when the host takes a connection from this node again.
func (m *monitor) handleLoss() {
	lastAlive := time.Now()
	m.reroute(nil, true)
	// While there is a detour, its links are searchDetour's to cut.
	ours := func(p *linkPool) bool { return p.via == nil || m.pool.Load().via == nil }
	if m.heartbeats.Heard() && m.heartbeats.Missed() >= suspectBeats {
		m.opts.Logger.Warn("a host has missed its heartbeats", "host", m.peer.Name)
		m.failRequests(false, ours)
	}
	ctx, cancel := context.WithCancel(m.node)
	var searching sync.WaitGroup
	searching.Go(func() { m.searchDetour(ctx) })
	for ; ctx.Err() == nil && m.needed(); tasks.Pause(ctx, recheckInterval) {
		reach := m.probe(ctx, nil)
		if reach == cluster.Reached {
			break
		}
		// A host that refuses connections, or answers heartbeats, may be finishing its requests.
		missed := m.heartbeats.Beat()
		unknown := reach == cluster.NotTried && !m.heartbeats.Heard()
		if unknown || reach == cluster.Refused || m.heartbeats.Heard() && missed < suspectBeats {
			lastAlive = time.Now()
		} else if time.Since(lastAlive) >= giveUpAfter {
			m.failRequests(true, ours)
		}
	}
	cancel()
	searching.Wait()
	last := m.pool.Load()
	m.reroute(nil, false)
	if last.via != nil {
		m.opts.Owner.Go(func() { m.watchOldDetour(last) })
	}
	select {
	case <-m.dialFailed: // from before the host's return
	default:
	}
}

// probe makes a connection to the host, directly or through via. A failure because this node is
// out of sockets does not count against the host.
func (m *monitor) probe(ctx context.Context, via *peer.Target) cluster.Reachability {
	limit := recheckInterval + 3*m.peer.RoundTrip()
	if via != nil {
		limit = 4 * limit
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	conn, err := m.connect(ctx, via, peer.SerialLink)
	if err == nil {
		conn.Close()
	} else if peer.OutOfSockets(err) {
		return cluster.NotTried
	}
	return peer.ReachOf(err)
}

// searchDetour keeps the links going through a witness while one reaches the host. It asks less
// and less often while none does.
func (m *monitor) searchDetour(ctx context.Context) {
	for pause := recheckInterval; ctx.Err() == nil; tasks.Pause(ctx, pause) {
		if old := m.pool.Load(); old.via != nil {
			reach := m.probe(ctx, old.via)
			if reach == cluster.Reached || reach == cluster.NotTried || ctx.Err() != nil {
				continue
			}
			m.reroute(nil, true)
			if reach == cluster.TimedOut {
				m.failRequests(true, func(p *linkPool) bool { return p.via != nil })
			} else {
				m.opts.Owner.Go(func() { m.watchOldDetour(old) })
			}
		}
		if reach, witness := m.opts.Witnesses(ctx, m.peer.Name); reach == cluster.Reached && ctx.Err() == nil {
			m.opts.Logger.Warn("a host is reached only through another node", "host", m.peer.Name, "via", witness.Name)
			m.reroute(&witness, false)
			pause = recheckInterval
		} else {
			pause = min(2*pause, 4*time.Second)
		}
	}
}

// watchOldDetour returns when a detour that takes no more requests has ended its last. Only a link's ping would
// otherwise show that the witness has fallen silent, and late. As with a host, requests that cannot be repeated wait out a pause.
func (m *monitor) watchOldDetour(detour *linkPool) {
	lastAlive := time.Now()
	for tasks.Pause(m.node, keepInterval) && m.hasLinks(detour) {
		if m.probe(m.node, detour.via) != cluster.TimedOut {
			lastAlive = time.Now()
			continue
		}
		m.opts.Logger.Warn("an earlier way to a host has fallen silent", "host", m.peer.Name, "via", detour.via.Name)
		giveUp := time.Since(lastAlive) >= giveUpAfter
		m.failRequests(giveUp, func(p *linkPool) bool { return p == detour })
		if giveUp {
			return
		}
	}
}
