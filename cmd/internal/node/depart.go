package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"rouse/cmd/internal/handover"
	"rouse/gossip"
	"rouse/internal/base/sockets"
	"rouse/internal/base/tasks"
	"rouse/proxy"
	"rouse/wakeup"
)

// This file is the predecessor's side of an upgrade. inherit.go is the successor's.

const (
	// quietTimeout is how long an upgrade or a shutdown waits for the calls that are changing machines.
	quietTimeout = 30 * time.Second
	// callGrace is how long the remaining calls get once no more are accepted. Waits and log streams use it up.
	callGrace = 500 * time.Millisecond
	// successorTimeout is how long a successor gets to say hello, and then to serve.
	successorTimeout = 30 * time.Second
	// reportInterval is how often the successor hears of a change in the carried requests.
	reportInterval = 20 * time.Millisecond
)

// departure is a node that has given up everything but its proxy's open connections.
type departure struct {
	*Node
	files    map[string]*os.File
	identity gossip.Identity
	// successor is set before settled is closed, unless none has started.
	successor *handover.Conn
	settled   chan struct{}
}

// awaitHello returns once a successor has started, and has settings that let it take over.
func (n *Node) awaitHello(successor *handover.Conn) error {
	hello, err := successor.Expect(handover.Hello, time.Now().Add(successorTimeout))
	if err != nil {
		return err
	}
	ours := n.config.fixedSettings()
	for _, flag := range slices.Sorted(maps.Keys(ours)) {
		if hello.Settings[flag] != ours[flag] {
			return fmt.Errorf("%s has changed, which takes a restart", flag)
		}
	}
	return nil
}

// depart frees the node's directory and ports for a successor. Connections wait in the listeners'
// backlog until that serves. If depart fails, the node is as it was.
func (n *Node) depart(ctx context.Context) (*departure, error) {
	f := &n.fleet
	n.awaitQuiet(ctx)
	files, err := n.sockets.Export()
	if err != nil {
		return nil, err
	}
	d := &departure{Node: n, files: files, settled: make(chan struct{})}
	n.stopCalls()
	n.proxy.HandOver(d.connect)
	f.Gates.HandOver()
	err = n.closeParts(f.Host.HandOver, func() (err error) {
		d.identity, err = f.HandOver()
		return err
	})
	if err != nil { // nothing that was acknowledged is lost, so the successor starts as after a crash
		n.config.Logger.Warn("the node's files were not closed cleanly", "error", err)
	}
	return d, nil
}

// stopCalls lets the calls to the API and from other nodes finish, and accepts no more.
func (n *Node) stopCalls() {
	ctx, cancel := context.WithTimeout(context.Background(), callGrace)
	defer cancel()
	var stopping sync.WaitGroup
	if control := n.fleet.Control; control != nil {
		stopping.Go(func() { control.Drain(ctx) })
	}
	// Shutdown would drop a request whose connection has just been accepted.
	_ = n.apiListener.Close()
	n.api.SetKeepAlivesEnabled(false)
	pollUntil(ctx, callGrace, func() bool { return n.apiConnections.Count() == 0 })
	stopping.Wait()
	n.stopAPI(ctx)
}

func pollUntil(ctx context.Context, timeout time.Duration, holds func() bool) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for tasks.Pause(ctx, time.Millisecond) && !holds() {
		continue
	}
}

// offer gives a successor the sockets and the state, and returns once that serves. After a failure, another may be offered them.
func (d *departure) offer(successor *handover.Conn) error {
	for name, file := range d.files {
		if err := successor.Send(handover.Message{Kind: handover.Socket, Name: name, File: file}); err != nil {
			return err
		}
	}
	if err := successor.Send(handover.Message{Kind: handover.State, Identity: d.identity, Carried: d.fleet.Gates.Carrying()}); err != nil {
		return err
	}
	if _, err := successor.Expect(handover.Serving, time.Now().Add(successorTimeout)); err != nil {
		return err
	}
	d.settle(successor)
	_ = successor.Send(handover.Message{Kind: handover.Released}) // if the successor has died since, carry finds that out
	return nil
}

// settle lets go of what the node has kept in case a successor fails. successor is nil if all have.
func (d *departure) settle(successor *handover.Conn) {
	d.stopHeartbeats()
	if err := d.fleet.ReleaseMesh(); err != nil {
		d.config.Logger.Warn("the mesh's device was not closed cleanly", "error", err)
	}
	sockets.CloseAll(d.files)
	d.successor = successor
}

// reopen starts a successor in this process.
func (d *departure) reopen(ctx context.Context) (*Node, error) {
	ours, theirs, err := handover.Pair()
	if err != nil {
		return nil, err
	}
	successor := handover.NewConn(ours)
	socket, err := handover.Adopt(theirs)
	if err != nil {
		successor.Close()
		return nil, err
	}
	var offering sync.WaitGroup
	defer offering.Wait()
	offering.Go(func() {
		if d.awaitHello(successor) != nil || d.offer(successor) != nil {
			successor.Close()
		}
	})
	return start(ctx, d.config, handover.NewConn(socket))
}

// connect returns a link to the successor, for one request.
func (d *departure) connect(ctx context.Context) (net.Conn, error) {
	select {
	case <-d.settled:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if d.successor == nil {
		return nil, errors.New("no process has taken over")
	}
	ours, theirs, err := handover.Pair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	if err := d.successor.Send(handover.Message{Kind: handover.Link, File: theirs}); err != nil {
		ours.Close()
		return nil, err
	}
	return ours, nil
}

// carry serves the open connections until they have ended, or ctx has. If the successor goes first,
// they get only a moment more, since whatever started the node has to see it end.
func (d *departure) carry(ctx context.Context) {
	defer d.telemetry.Close()
	if d.successor == nil {
		d.settle(nil)
	}
	close(d.settled)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var watching sync.WaitGroup
	defer watching.Wait()
	if d.successor != nil {
		defer d.successor.Close()
		watching.Go(func() { d.reportCarried(ctx) })
		watching.Go(func() {
			_, _ = d.successor.Receive(time.Time{}) // it sends nothing more, so this waits for its end
			tasks.Pause(ctx, proxy.BriefRequest)
			cancel()
		})
	}
	defer cancel()
	d.awaitPredecessor(ctx)
	if !d.proxy.Shutdown(ctx) {
		d.config.Logger.Warn("connections that were still open after the upgrade were cut off")
	}
}

func (d *departure) reportCarried(ctx context.Context) {
	var reported map[string]wakeup.Carried
	for {
		if now := d.fleet.Gates.Carrying(); reported == nil || !maps.Equal(now, reported) {
			reported = now
			_ = d.successor.Send(handover.Message{Kind: handover.Carried, Carried: now}) // it fails only if the successor has gone
		}
		if !tasks.Pause(ctx, reportInterval) {
			return
		}
	}
}

// Reopen is an upgrade within this process: a new Node takes over. The caller then calls carry,
// which serves this one's open connections until they end or its context does.
func (n *Node) Reopen(ctx context.Context) (next *Node, carry func(context.Context), err error) {
	d, err := n.depart(ctx)
	if err != nil {
		return nil, nil, err
	}
	next, err = d.reopen(ctx)
	return next, d.carry, err
}
