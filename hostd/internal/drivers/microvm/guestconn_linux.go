package microvm

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"time"

	"rouse/hostd/internal/drivers/guest"
)

const clockSlack = 250 * time.Millisecond

// guestConn is one connection to a VM's init. None lasts through a snapshot.
type guestConn struct {
	conn    *net.TCPConn
	replies chan frame
	ended   chan struct{} // closed when nothing more will be read
	leaving atomic.Bool   // set once its end is no surprise
}

type frame struct {
	kind    guest.Kind
	payload []byte
}

// connect returns when the guest has set its clock.
func (v *vm) connect(ctx context.Context) error {
	conn, err := v.dial(ctx)
	if err != nil {
		return fmt.Errorf("reach the VM's init: %w", err)
	}
	_ = conn.SetLinger(0) // a close leaves nothing to send to a VM that may be asleep
	c := &guestConn{conn: conn, replies: make(chan frame, 4), ended: make(chan struct{})}
	v.guest = c
	go v.read(c)
	// The clock is late by as long as the guest took to hear, so a slow one is told again.
	for tries := 1; ; tries++ {
		now := time.Now()
		if err := c.ask(ctx, guest.Hello, guest.EncodeHello(v.token, now), guest.Welcome, nil); err != nil || time.Since(now) < clockSlack || tries == 3 {
			return err
		}
	}
}

// dial tries again sooner than the kernel would, in case the tap was not in order.
func (v *vm) dial(ctx context.Context) (*net.TCPConn, error) {
	for patience := 250 * time.Millisecond; ; patience *= 2 {
		dialer := net.Dialer{Timeout: patience}
		conn, err := dialer.DialTCP(ctx, "tcp4", netip.AddrPort{}, netip.AddrPortFrom(v.Holdings.Endpoint.IP, guest.ControlPort))
		if !os.IsTimeout(err) || ctx.Err() != nil {
			return conn, err
		}
		select {
		case <-v.process.exited:
			return nil, errEnded
		default:
			_ = v.Holdings.Endpoint.RepairTap() // the next try shows whether it helped
		}
	}
}

func (v *vm) read(c *guestConn) {
	defer close(c.ended)
	defer c.conn.Close()
	finished := make(chan struct{})
	defer close(finished)
	go func() {
		select {
		case <-v.process.exited: // no packet will say so
			c.conn.Close()
		case <-finished:
		}
	}()
	for frames := bufio.NewReader(c.conn); ; {
		switch kind, payload, err := guest.Receive(frames); {
		case err != nil:
			if !c.leaving.Load() {
				v.process.kill()
			}
			return
		case kind == guest.Stdout:
			_, _ = v.output.Stdout.Write(payload) // logs are dropped sooner than a machine is held up
		case kind == guest.Stderr:
			_, _ = v.output.Stderr.Write(payload)
		case kind == guest.Exited:
			v.reported.Store(&payload)
			v.process.kill() // the guest has synced its disks
		default:
			select {
			case c.replies <- frame{kind, payload}:
			default:
			}
		}
	}
}

func (c *guestConn) send(kind guest.Kind, payload []byte) error {
	return errors.Join(c.conn.SetWriteDeadline(time.Now().Add(callTimeout)), guest.Send(c.conn, kind, payload))
}

// ask waits for a reply with the given payload, which tells it from a late one.
func (c *guestConn) ask(ctx context.Context, kind guest.Kind, payload []byte, want guest.Kind, echo []byte) error {
	if err := c.send(kind, payload); err != nil {
		return err
	}
	for {
		select {
		case reply := <-c.replies:
			if reply.kind == guest.StartFailed {
				return fmt.Errorf("%.1000s", reply.payload)
			} else if reply.kind == want && string(reply.payload) == string(echo) {
				return nil
			}
		case <-c.ended:
			if len(c.replies) == 0 { // an app may exit as soon as it has started
				return errEnded
			}
		case <-ctx.Done():
			return fmt.Errorf("the VM's init did not answer: %w", ctx.Err())
		}
	}
}

// detach returns when the last of the guest's output has arrived.
func (c *guestConn) detach() {
	c.leaving.Store(true)
	if c.send(guest.Detach, nil) != nil || c.conn.SetReadDeadline(time.Now().Add(callTimeout)) != nil {
		c.conn.Close()
	}
	<-c.ended
}
