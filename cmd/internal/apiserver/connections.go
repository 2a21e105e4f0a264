package apiserver

import (
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"time"

	"rouse/internal/base/shed"
)

// Connections caps the API's connections. Near the cap the heaviest address gives way, idle
// connections first. Its Track is an http.Server's ConnState.
type Connections struct {
	Max  int
	Shed *shed.Reporter

	mu   sync.Mutex // guards open
	open map[net.Conn]connState
}

type connState struct {
	client          string
	idle            bool
	since, accepted time.Time
}

// Track follows a connection. The server calls it for a new connection before it accepts the next.
func (c *Connections) Track(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	known, found := c.open[conn]
	switch {
	case state == http.StateNew:
		if c.open == nil {
			c.open = map[net.Conn]connState{}
		}
		client := shed.ClientAt(conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr())
		now := time.Now()
		c.open[conn] = connState{client: client, idle: true, since: now, accepted: now}
	case state == http.StateClosed, state == http.StateHijacked:
		delete(c.open, conn)
	case found:
		known.idle = state == http.StateIdle
		known.since = time.Now()
		c.open[conn] = known
	}
	c.mu.Unlock()
	if state == http.StateNew {
		c.makeRoom(conn)
	}
}

// Count returns how many connections are open.
func (c *Connections) Count() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.open)
}

// makeRoom sheds connections under pressure. If all are too young to go, it holds the newcomer back until one is not.
func (c *Connections) makeRoom(newcomer net.Conn) {
	const pause, patience = 20 * time.Millisecond, time.Second
	for began := time.Now(); c.relieve(newcomer) > c.Max; time.Sleep(pause) {
		if time.Since(began) >= patience {
			c.mu.Lock()
			c.closeLocked(newcomer)
			c.mu.Unlock()
			return
		}
	}
}

// relieve returns how many connections are open afterwards.
func (c *Connections) relieve(newcomer net.Conn) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.open) <= shed.HighWater(c.Max) {
		return len(c.open)
	}
	var holders []shed.Holder
	for conn, state := range c.open {
		age := time.Since(state.since)
		end := func() { c.closeLocked(conn) }
		switch {
		case conn == newcomer:
		case age < shed.MinAge:
			holders = append(holders, shed.Busy(state.client, "", time.Since(state.accepted), end))
		default:
			holders = append(holders, shed.Holder{Client: state.client, Idle: state.idle, Age: age, Stalled: age, End: end})
		}
	}
	for _, h := range shed.Choose(holders, len(c.open)-shed.LowWater(c.Max), c.Max) {
		h.End()
	}
	return len(c.open)
}

func (c *Connections) closeLocked(conn net.Conn) {
	c.Shed.Report(shed.APIConnection, "", c.open[conn].client)
	delete(c.open, conn)
	if secure, ok := conn.(*tls.Conn); ok { // its own Close could wait for the client
		conn = secure.NetConn()
	}
	conn.Close()
}
