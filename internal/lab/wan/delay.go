package wan

import (
	"context"
	"net"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
)

// What may be on its way in one direction of a connection through AddDelay. At 80 ms of round
// trip that is 1.6 GB a second, so the limits that show are those of the two ends.
const (
	delayBytes  = 64 << 20
	delayChunks = 1 << 15
	// delayRead is the largest chunk.
	delayRead = 256 << 10
)

// AddDelay returns a loopback address whose connections reach target, roundTrip away. It is for
// a few connections with large bodies. The relay ends TCP on both sides, so the distance
// shows in a protocol's own flow control, but not in TCP's windows or its handshake.
func (n *Network) AddDelay(target string, roundTrip time.Duration) (addr string, err error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return "", err
	}
	n.goWithSocket(listener, func() {
		for {
			caller, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			n.goWithSocket(caller, func() { n.delayConnection(caller, target, roundTrip/2) })
		}
	})
	return listener.Addr().String(), nil
}

// delayConnection returns once both directions have ended, or either has failed.
func (n *Network) delayConnection(caller *net.TCPConn, target string, delay time.Duration) {
	conn, err := (&net.Dialer{Timeout: 10 * time.Second}).DialContext(n.ctx, "tcp", target)
	if err != nil {
		return
	}
	callee := conn.(*net.TCPConn)
	pumps, ctx := errgroup.WithContext(n.ctx)
	there := newDelayLine(delay)
	back := newDelayLine(delay)
	pumps.Go(func() error { return there.fill(ctx, caller) })
	pumps.Go(func() error { return there.drain(ctx, callee) })
	pumps.Go(func() error { return back.fill(ctx, callee) })
	pumps.Go(func() error { return back.drain(ctx, caller) })
	n.work.Go(func() {
		<-ctx.Done() // at the first failure, or when Wait returns
		caller.Close()
		callee.Close()
	})
	_ = pumps.Wait() // the two ends see a failure as a closed connection
}

// delayLine is one direction of a connection. Chunks are slices of a ring, which they leave
// in the order that they entered, so the free room always follows the newest chunk.
type delayLine struct {
	delay  time.Duration
	ring   []byte
	room   *semaphore.Weighted
	chunks chan chunk
}

func newDelayLine(delay time.Duration) *delayLine {
	return &delayLine{delay, make([]byte, delayBytes), semaphore.NewWeighted(delayBytes), make(chan chunk, delayChunks)}
}

// fill reads until the connection ends or fails, which it passes on as an empty chunk.
func (l *delayLine) fill(ctx context.Context, from *net.TCPConn) error {
	for at := 0; ; {
		space := l.ring[at:min(at+delayRead, len(l.ring))]
		if err := l.room.Acquire(ctx, int64(len(space))); err != nil {
			return err
		}
		size, _ := from.Read(space)
		l.room.Release(int64(len(space) - size))
		select {
		case l.chunks <- chunk{space[:size], time.Now().Add(l.delay)}:
		case <-ctx.Done():
			return ctx.Err()
		}
		if size == 0 {
			return nil
		}
		at = (at + size) % len(l.ring)
	}
}

// drain writes each chunk when it is due.
func (l *delayLine) drain(ctx context.Context, to *net.TCPConn) error {
	for {
		var next chunk
		select {
		case next = <-l.chunks:
		case <-ctx.Done():
			return ctx.Err()
		}
		time.Sleep(time.Until(next.due))
		if len(next.data) == 0 {
			return to.CloseWrite()
		}
		if _, err := to.Write(next.data); err != nil {
			return err
		}
		l.room.Release(int64(len(next.data)))
	}
}
