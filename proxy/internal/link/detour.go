package link

import (
	"context"
	"errors"
	"io"
	"net"

	"rouse/internal/peer"
)

// DetourOpen is how a node says that it has connected an edge to a host. An edge that has lost a
// host which another node reaches makes its links through that node. It asks on a serial link,
// with CONNECT and the host's name, and the node then only moves bytes: the edge and the host
// prove the key to each other as on any link.
const DetourOpen = "HTTP/1.1 200 OK\r\n\r\n"

func (h *Host) dialDetour(ctx context.Context, via peer.Target, version peer.LinkVersion) (net.Conn, error) {
	conn, err := h.opts.Key.DialLink(ctx, h.opts.Bind, via, peer.SerialLink)
	if err != nil {
		return nil, err
	}
	return conn, peer.Within(ctx, conn, func() error {
		answer := make([]byte, len(DetourOpen))
		_, err := io.WriteString(conn, "CONNECT "+h.peer.Name+" HTTP/1.1\r\nHost: "+h.peer.Name+"\r\n\r\n")
		if err == nil {
			_, err = io.ReadFull(conn, answer)
		}
		if err != nil || string(answer) != DetourOpen {
			return errors.Join(err, errors.New(via.String()+" opened no way to the host"))
		}
		return h.opts.Key.Greet(conn, h.peer.Name, version)
	})
}
