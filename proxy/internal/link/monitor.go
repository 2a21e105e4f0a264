package link

import (
	"context"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
	"rouse/internal/peer"
)

const (
	// After suspectBeats missed heartbeats, and those of a round trip, a host gets
	// no more requests, and those that are safe to repeat go elsewhere. The rest
	// cannot, so they wait for giveUpAfter in case it was only a pause.
	suspectBeats = 8
	// After firstSignBeats, warm standbys begin their own checks, which then end at about the same time.
	firstSignBeats = 3
	giveUpAfter    = 3 * time.Second
	// lingerBeats keeps heartbeats going between the requests of light traffic.
	lingerBeats = 80
	// probeEveryBeats is how often a host that has answered no heartbeat is dialed.
	probeEveryBeats = 40
	// recheckInterval is how often a lost host is tried again.
	recheckInterval = 250 * time.Millisecond
)

// monitor is the edge's own failure detector for one host. Gossip takes seconds to declare a host
// dead, and the monitor a few heartbeats. It sends heartbeats only while there is traffic.
type monitor struct {
	*Host
	heartbeats *peer.Heartbeat
	// current ends when the host's peer is replaced, and node when this node shuts down.
	current, node context.Context
	// sawReplacement is set once the monitor has looked into the end of current.
	sawReplacement bool
}

// Monitor watches the host until current ends and no request is left on it. Then it closes the Host.
func (h *Host) Monitor(current context.Context) {
	defer h.Close()
	m := &monitor{Host: h, current: current, node: h.opts.Owner.Context()}
	if !m.openHeartbeats() {
		return
	}
	defer m.heartbeats.Close()
	for m.awaitSuspicion() {
		m.handleLoss()
		m.heartbeats.Forget()
	}
}

func (m *monitor) openHeartbeats() bool {
	for complained := false; ; complained = true {
		var err error
		m.heartbeats, err = m.opts.Key.NewHeartbeat(m.opts.Bind, m.target())
		if err == nil {
			return true
		}
		if !complained {
			m.opts.Logger.Error("no heartbeats can be sent to a host for now", "host", m.peer.Name, "error", err)
		}
		if !tasks.Pause(m.current, keepInterval) {
			return false
		}
	}
}

func (m *monitor) needed() bool { return m.current.Err() == nil || m.requests.Load() > 0 }

// awaitSuspicion returns true when the host seems lost, and false when the monitoring is over.
func (m *monitor) awaitSuspicion() bool {
	ticker := time.NewTicker(peer.BeatInterval)
	defer ticker.Stop()
	for quiet := 0; m.needed() && m.node.Err() == nil; quiet++ {
		if m.requests.Load() > 0 {
			quiet = 0
		}
		if quiet > lingerBeats {
			m.pauseUntilTraffic()
			quiet = 0
		}
		if m.seemsSilent() {
			return true
		}
		if m.current.Err() != nil && !m.sawReplacement { // gossip may have given the host up
			m.sawReplacement = true
			return true
		}
		select {
		case <-ticker.C:
		case <-m.dialFailed:
			return true
		case <-m.node.Done():
		}
	}
	return false
}

// seemsSilent sends a heartbeat. A host that has answered none may be behind a
// firewall that drops them, so it is asked for a connection now and then.
func (m *monitor) seemsSilent() bool {
	beyond := m.heartbeats.Beat() - suspectBeats - peer.BeatsIn(m.peer.RoundTrip())
	if beyond == firstSignBeats-suspectBeats && m.heartbeats.Heard() {
		m.peer.Suspect()
	}
	if beyond < 0 || m.heartbeats.Heard() {
		return beyond >= 0
	}
	return beyond%probeEveryBeats == 0 && m.probe(m.node, nil) == cluster.TimedOut
}

func (m *monitor) pauseUntilTraffic() {
	m.monitorPaused.Store(true)
	defer m.monitorPaused.Store(false)
	if m.requests.Load() == 0 {
		select {
		case <-m.traffic:
		case <-m.current.Done():
		}
	}
}
