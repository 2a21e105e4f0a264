// Package abuse plays clients that take more than their share of a node, so that a load test can
// see what they cost everybody else.
//
// An abuser has a fixed number of clients, ends at a time limit, and connects only to loopback. Each
// run comes from a loopback address of its own, so that a node can tell the abuser from other visitors.
package abuse

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/lab/wan"
)

const (
	// reconnectPause is how long a client waits after it has been refused or cut off.
	reconnectPause = 100 * time.Millisecond
	dialTimeout    = 5 * time.Second
)

// Target is a node that the load test has started.
type Target struct {
	// HTTP and API are the node's addresses, as IP:PORT. An abuser needs only the one that it calls.
	HTTP, API string
	// Hosts are the host names of copies of the example app, among which the clients are shared.
	Hosts []string
	// Token is a deploy token for App.
	App, Token string
}

// Abuser is one way to misbehave.
type Abuser struct {
	clients int
	// callsAPI is set if the clients connect to the API, and not to the address for visitors.
	callsAPI bool
	// attempt misbehaves until the node refuses or cuts off the client, or ctx ends.
	attempt func(ctx context.Context, r *run, client int)
}

// Tally is what a node did with an abuser.
type Tally struct {
	// Connections counts those that were opened, and Served the requests that had a 2xx.
	Connections, Served int64
	// Rebuffs counts the times that a client was refused or cut off.
	Rebuffs int64
}

// run is what the clients of one call of Run share.
type run struct {
	Target
	addr    netip.AddrPort
	source  netip.Addr
	streams streamTransports

	connections, served, rebuffs atomic.Int64
	// uploads counts the bundles that have been begun.
	uploads atomic.Int64
}

// Run misbehaves until ctx ends or limit has passed, and returns once every connection is closed.
// It fails if no client could connect, since the abuse then showed nothing.
func (a Abuser) Run(ctx context.Context, target Target, limit time.Duration) (Tally, error) {
	addr, err := a.addressIn(target)
	if err != nil {
		return Tally{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	r := &run{Target: target, addr: addr, source: wan.LoopbackAddr().Addr()}
	defer r.streams.close()

	var clients sync.WaitGroup
	for client := range a.clients {
		clients.Go(func() { a.repeat(ctx, r, client) })
	}
	clients.Wait()
	tally := Tally{Connections: r.connections.Load(), Served: r.served.Load(), Rebuffs: r.rebuffs.Load()}
	if tally.Connections == 0 && tally.Rebuffs > 0 {
		return tally, fmt.Errorf("the abuser could not connect to %s", addr)
	}
	return tally, nil
}

func (a Abuser) repeat(ctx context.Context, r *run, client int) {
	for {
		a.attempt(ctx, r, client)
		if ctx.Err() != nil {
			return
		}
		r.rebuffs.Add(1)
		if !tasks.Pause(ctx, reconnectPause) {
			return
		}
	}
}

var errNotLoopback = errors.New("an abuser connects only to 127.0.0.0/8")

func (a Abuser) addressIn(target Target) (netip.AddrPort, error) {
	text := target.HTTP
	if a.callsAPI {
		text = target.API
	}
	addr, err := netip.ParseAddrPort(text)
	if err != nil || !addr.Addr().Is4() || !addr.Addr().IsLoopback() {
		return netip.AddrPort{}, fmt.Errorf("%w, and not to %q", errNotLoopback, text)
	}
	return addr, nil
}

func (r *run) hostFor(client int) string { return r.Hosts[client%len(r.Hosts)] }

func (r *run) dial(ctx context.Context) (net.Conn, error) {
	dialer := net.Dialer{Timeout: dialTimeout, KeepAlive: -1}
	conn, err := dialer.DialTCP(ctx, "tcp4", netip.AddrPortFrom(r.source, 0), r.addr)
	if err != nil {
		return nil, err
	}
	r.connections.Add(1)
	// A close then resets the connection, so that reconnecting does not use up the source's ports.
	_ = conn.SetLinger(0) // if this fails, so does the first use
	return conn, nil
}
