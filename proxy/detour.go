package proxy

import (
	"context"
	"errors"
	"io"
	"net"

	"rouse/internal/peer"
	"rouse/proxy/internal/upstream"
)

// An edge that has lost a host which another node reaches makes its links through
// that node. It asks with CONNECT and the host's name, and the node then only moves
// bytes: the edge and the host prove the key to each other as on any link.
const detourOpen = "HTTP/1.1 200 OK\r\n\r\n"

func (p *Proxy) dialDetour(ctx context.Context, via, host peer.Target) (net.Conn, error) {
	socket, err := p.opts.Key.DialLink(ctx, p.opts.Bind, via)
	if err != nil {
		return nil, err
	}
	return socket, peer.Within(ctx, socket, func() error {
		answer := make([]byte, len(detourOpen))
		_, err := io.WriteString(socket, "CONNECT "+host.Name+" HTTP/1.1\r\nHost: "+host.Name+"\r\n\r\n")
		if err == nil {
			_, err = io.ReadFull(socket, answer)
		}
		if err != nil || string(answer) != detourOpen {
			return errors.Join(err, errors.New(via.String()+" opened no way to the host"))
		}
		return p.opts.Key.Greet(socket, host.Name)
	})
}

// serveDetour connects an edge to a node of the cluster, and to nothing else.
func (c *client) serveDetour() {
	p := c.proxy
	c.keepAlive = false
	host, known := p.opts.Locate(string(c.req.Host))
	if !known {
		return
	}
	ctx, cancel := context.WithTimeout(p.ctx, spareDialLimit)
	defer cancel()
	socket, err := peer.Dialer(p.opts.Bind).DialContext(ctx, "tcp", peer.RequestPort.Of(host.Addr).String())
	if err != nil {
		return
	}
	onward := upstream.NewConn(socket)
	defer onward.Close()
	c.upstream.Store(onward)
	defer c.upstream.Store(nil)
	c.dog.Start(linkTimeout)
	onward.Watch(&c.dog, nil)
	c.conn.QueueString(detourOpen)
	p.tunnel(c.conn, onward.Conn)
}
