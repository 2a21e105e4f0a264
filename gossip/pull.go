package gossip

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"time"

	"rouse/gossip/internal/hostlog"
	"rouse/gossip/internal/shared"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
)

const pullTimeout = 5 * time.Minute

// digest says what a node has. The answer is a stream, of any length: a
// deltaHeader, and then that many deltas of logs.
type digest struct {
	Positions []hostlog.Position `json:"marks"`
	Shared    shared.Digest      `json:"shared"`
	// OnlyOrigin, if set, is the one log that is wanted.
	OnlyOrigin string `json:"only,omitempty"`
}

type deltaHeader struct {
	Shared shared.Delta `codec:"s"`
	Logs   int          `codec:"n"`
}

const (
	callPull     = peer.Stream[digest](peer.GossipPath + "pull")
	callPullFrom = peer.Method[peer.Target, struct{}](peer.GossipPath + "pull-from")
)

func (c *Cluster) serveCalls() {
	callPull.Serve(c.network.Control, c.servePull)
	callHello.Serve(c.network.Control, c.serveHello)
	callPullFrom.Serve(c.network.Control, func(ctx context.Context, caller peer.Target) (struct{}, error) {
		return struct{}{}, c.pull(ctx, caller, caller.Name)
	})
}

// CatchUp returns once the view has all that a node had published when it was
// called, so that what the caller has just done there shows here.
func (c *Cluster) CatchUp(ctx context.Context, name string) error {
	if name == c.self.Name {
		c.flush()
		return nil
	}
	node := c.directory.Node(name)
	if node == nil {
		return machine.Errorf(machine.ErrUnreachable, "node %s is not known here", name)
	}
	return c.pull(ctx, peer.Target{Name: name, Addr: node.Addr}, name)
}

// askToPull returns once another node has this one's log, and has its shared
// records on disk.
func (c *Cluster) askToPull(ctx context.Context, other peer.Target, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_, err := callPullFrom.Call(ctx, c.network.Control, other, c.self.Target())
	return err
}

func (c *Cluster) servePull(_ context.Context, theirs digest, w io.Writer) error {
	c.flush()
	c.mu.Lock()
	head := deltaHeader{Shared: c.shared.Delta(theirs.Shared)}
	deltas := c.logs.Deltas(theirs.Positions, theirs.OnlyOrigin)
	c.mu.Unlock()
	head.Logs = len(deltas)
	buffered := bufio.NewWriter(w)
	encoder, err := newStreamEncoder(buffered)
	if err == nil {
		err = encoder.Encode(&head)
	}
	for i := 0; i < len(deltas) && err == nil; i++ {
		err = encoder.Encode(&deltas[i])
	}
	if err != nil {
		return err
	}
	return buffered.Flush()
}

func (c *Cluster) requestDeltasOverControl(ctx context.Context, from peer.Target, ours digest) (io.ReadCloser, error) {
	return callPull.Open(ctx, c.network.Control, from, ours)
}

// pull gets what a peer has and this node lacks.
func (c *Cluster) pull(ctx context.Context, from peer.Target, only string) (err error) {
	defer func() { c.metrics.countPull(err) }()
	ctx, cancel := context.WithTimeout(ctx, pullTimeout)
	defer cancel()
	c.mu.Lock()
	ours := digest{Positions: c.logs.Digest(only), Shared: c.shared.Digest(), OnlyOrigin: only}
	c.mu.Unlock()
	stream, err := c.requestDeltas(ctx, from, ours)
	if err != nil {
		return err
	}
	defer stream.Close()
	defer c.notify()

	var head deltaHeader
	decoder, err := newStreamDecoder(bufio.NewReader(stream))
	if err == nil {
		err = decoder.Decode(&head)
	}
	for i := 0; i < head.Logs && err == nil; i++ {
		var delta hostlog.Delta
		if err = decoder.Decode(&delta); err == nil {
			c.applyDelta(delta)
		}
	}
	if err != nil {
		return fmt.Errorf("read the records of %s: %w", from, err)
	}
	return c.changeShared(func() (shared.Change, bool) { return c.shared.PlanMerge(head.Shared) })
}

func (c *Cluster) applyDelta(delta hostlog.Delta) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if delta.Position.Origin == c.self.Name && delta.Position.Generation > c.logs.OwnPosition().Generation {
		c.tasks.Go(func() { c.handleNewerGeneration(delta.Position.Generation) })
	} else if c.logs.ApplyDelta(delta, time.Now()) {
		c.updateChecksumLocked()
		c.outbox.addPosition(delta.Position)
	}
}
