package link

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"math"
	"net"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"rouse/internal/peer"
	"rouse/proxy/internal/http2"
	"rouse/proxy/internal/socket"
)

// A multiplexed link is two sockets. After its proof on each, the edge sends the link's random id and
// the socket's lane. Every stream begins on the main lane, and goes on in the bulk lane once it has
// sent much, so neither a queue of bulk nor a packet lost from it delays a small request.
const (
	mainLane = iota
	bulkLane
	lanes
)

type linkID [16]byte

const (
	// A stream's first window is larger for responses, to save most of them a round trip for more.
	requestWindow  = 64 << 10
	responseWindow = 256 << 10
	// pingAfter keeps an idle link alive through firewalls and detours.
	pingAfter = 20 * time.Second
	// ackLimit ends a link whose packets are lost though heartbeats pass. All requests to the host share it.
	ackLimit = 10 * time.Second
)

func linkOptions(window int, onPanic func(value string)) http2.Options {
	return http2.Options{Codec: &codec{}, Window: window, PingAfter: pingAfter, BetweenNodes: true, OnPanic: onPanic}
}

// dialMultiplexed opens both lanes at once.
func (p *linkPool) dialMultiplexed(ctx context.Context) (*http2.Client, error) {
	var id linkID
	rand.Read(id[:])
	var sockets [lanes]*socket.Conn
	var dials errgroup.Group
	for lane := range sockets {
		dials.Go(func() error {
			conn, err := p.host.connect(ctx, p.via, peer.MultiplexedLink)
			if err != nil {
				return err
			}
			sockets[lane] = socket.NewConn(conn)
			sockets[lane].RequireAcks(ackLimit)
			return sockets[lane].Send(append(id[:len(id):len(id)], byte(lane))) // an empty socket takes this at once
		})
	}
	if err := dials.Wait(); err != nil {
		for _, s := range sockets {
			if s != nil {
				s.Close()
			}
		}
		return nil, err
	}
	return http2.Connect(ctx, p.host.opts.Owner, linkOptions(responseWindow, p.host.opts.OnPanic), sockets[:]...)
}

// Acceptor pairs the sockets of the multiplexed links that come to a host. The zero value is ready.
type Acceptor struct {
	mu      sync.Mutex // guards waiting
	waiting map[linkID]*pendingLink
}

// pendingLink is where a link's two sockets find each other.
type pendingLink struct {
	bulk chan *socket.Conn
	// ended is closed when the link has ended.
	ended chan struct{}
}

var errUnpairedLane = errors.New("a link's other socket did not come")

// Accept takes a socket that has proved the key and has a deadline, and waits for its other lane until
// ctx ends. For one of the two it calls serve. It returns when the link has ended.
func (a *Acceptor) Accept(ctx context.Context, plain net.Conn, conn *socket.Conn, opts http2.ServerOptions, serve func(*http2.Server)) error {
	var hello [len(linkID{}) + 1]byte
	if _, err := io.ReadFull(plain, hello[:]); err != nil {
		return err
	}
	id := linkID(hello[:len(linkID{})])
	lane := hello[len(linkID{})]
	m := a.pendingLinkOf(id)
	defer a.forget(id)
	conn.RequireAcks(ackLimit)
	if lane != mainLane {
		select {
		case m.bulk <- conn:
			<-m.ended
			return nil
		case <-ctx.Done():
			return errUnpairedLane
		}
	}
	select {
	case bulk := <-m.bulk:
		a.forget(id)
		defer close(m.ended)
		opts.Options = linkOptions(requestWindow, opts.OnPanic)
		opts.MaxStreams = math.MaxInt32 // the node's connection slots are the limit
		serve(http2.NewServer(opts, conn, bulk))
		return nil
	case <-ctx.Done():
		return errUnpairedLane
	}
}

func (a *Acceptor) pendingLinkOf(id linkID) *pendingLink {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.waiting == nil {
		a.waiting = map[linkID]*pendingLink{}
	}
	if a.waiting[id] == nil {
		a.waiting[id] = &pendingLink{bulk: make(chan *socket.Conn), ended: make(chan struct{})}
	}
	return a.waiting[id]
}

func (a *Acceptor) forget(id linkID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.waiting, id)
}
