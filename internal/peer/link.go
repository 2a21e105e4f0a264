package peer

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"

	"rouse/internal/model/cluster"
)

// DialLink connects to a node's request port, and exchanges proofs of the key.
func (k *Key) DialLink(ctx context.Context, bind netip.AddrPort, to Target, version LinkVersion) (net.Conn, error) {
	socket, err := Dialer(bind).DialContext(ctx, "tcp", RequestPort.Of(to.Addr).String())
	if err != nil {
		return nil, err
	}
	if err := Within(ctx, socket, func() error { return k.Greet(socket, to.Name, version) }); err != nil {
		return nil, err
	}
	return socket, nil
}

// Within calls handshake, and closes socket if the handshake fails or ctx ends first.
func Within(ctx context.Context, socket net.Conn, handshake func() error) error {
	stop := context.AfterFunc(ctx, func() { socket.Close() })
	err := handshake()
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		socket.Close()
	}
	return err
}

// ReachOf translates the error of DialLink into whether the node can be reached.
func ReachOf(err error) cluster.Reachability {
	switch {
	case err == nil:
		return cluster.Reached
	case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.ECONNRESET), errors.Is(err, io.EOF), errors.Is(err, ErrWrongKey):
		return cluster.Refused
	}
	return cluster.TimedOut
}

// OutOfSockets reports whether a dial failed for want of descriptors or ports.
func OutOfSockets(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.EADDRNOTAVAIL)
}
