package link

import (
	"context"
	"sync/atomic"
	"time"

	"rouse/internal/peer"
	"rouse/proxy/internal/message"
	"rouse/proxy/internal/upstream"
)

const (
	// SerialTimeout is how long a host keeps an idle serial link. serialIdleTime, for which an
	// edge keeps it, is well below that, so only an edge closes one.
	SerialTimeout  = 5 * time.Minute
	serialIdleTime = time.Minute
	// serialSpares are kept open to a host that has only serial links, so that a wake there costs no handshake.
	serialSpares = 2
)

// serialLink is a serial link for the time of one request, in which its Host can cut it.
type serialLink struct {
	*upstream.Conn
	host *Host
	// repeatable is set while the request waits for its response, and could go elsewhere.
	repeatable, tunnel atomic.Bool
}

func (p *linkPool) openSerial(constraints upstream.Constraints, limit time.Duration) (_ message.Upstream, err error) {
	var conn *upstream.Conn
	if !constraints.Fresh {
		conn = p.idle.Get(true)
	}
	if conn == nil {
		conn, err = p.dialSerial(limit)
	}
	if err != nil {
		return nil, err
	}
	link := &serialLink{Conn: conn, host: p.host}
	p.host.mu.Lock()
	defer p.host.mu.Unlock()
	p.host.serial[link] = p
	return link, nil
}

func (p *linkPool) dialSerial(limit time.Duration) (*upstream.Conn, error) {
	ctx, cancel := context.WithTimeout(p.ctx, limit)
	defer cancel()
	conn, err := p.host.connect(ctx, p.via, peer.SerialLink)
	if err != nil {
		return nil, err
	}
	return p.idle.NewConn(conn), nil
}

// keepSerialSpares replaces a spare before it expires, so there is no moment without any.
func (p *linkPool) keepSerialSpares() {
	for range serialSpares - p.idle.CountYounger(serialIdleTime/2) {
		spare, err := p.dialSerial(DialLimit)
		if err != nil {
			return // requests will find out for themselves
		}
		spare.Release(true)
	}
}

func (l *serialLink) WriteRequest(req *message.Request) {
	l.repeatable.Store(req.Repeatable() && len(req.Inline) == 0)
	l.Conn.WriteRequest(req)
}

func (l *serialLink) ReadResponse() (*message.Response, error) {
	resp, err := l.Conn.ReadResponse()
	if err == nil && !resp.Interim() {
		l.repeatable.Store(false)
	}
	return resp, err
}

func (l *serialLink) Tunnel() message.Tunnel {
	l.tunnel.Store(true)
	return l.Conn.Tunnel()
}

func (l *serialLink) Release(clean bool) {
	l.host.mu.Lock()
	delete(l.host.serial, l)
	l.host.mu.Unlock()
	l.Conn.Release(clean)
}

func (l *serialLink) failRequest() {
	if l.tunnel.Load() {
		l.Abort() // a close would pass for the tunnel's end
	} else {
		l.Client.Conn().CloseRead()
	}
}
