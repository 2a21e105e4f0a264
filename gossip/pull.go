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

// A pull is a call over the control port. The caller sends a digest of what it has. The peer
// answers with a stream of any length: a deltaHeader, and then a delta for each log that the
// caller lacks changes of.

const pullTimeout = 5 * time.Minute

type digest struct {
	Positions []hostlog.Position `json:"marks"`
	Shared    shared.Digest      `json:"shared"`
	// OnlyOrigin, if set, names the one log that the caller wants.
	OnlyOrigin string `json:"only,omitempty"`
}

type deltaHeader struct {
	Shared shared.Delta `codec:"s"`
	// Logs is the number of hostlog.Delta values that follow.
	Logs int `codec:"n"`
}

const (
	callPull = peer.Stream[digest](peer.GossipPath + "pull")
	// callPullFrom asks a peer to pull from the caller, and returns when the peer has done so.
	callPullFrom = peer.Method[peer.Target, struct{}](peer.GossipPath + "pull-from")
)

func (c *Cluster) serveCalls() {
	callPull.Serve(c.network.Control, c.servePull)
	callHello.Serve(c.network.Control, c.serveHello)
	callPullFrom.Serve(c.network.Control, func(ctx context.Context, caller peer.Target) (struct{}, error) {
		return struct{}{}, c.pull(ctx, caller, caller.Name)
	})
}

// CatchUp returns once the view has everything that the named node had published at the time
// of the call. A change that the caller has just made on that node is then visible on this node.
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

// askToPull returns once a peer has this node's log in memory, and its shared records on disk.
func (c *Cluster) askToPull(ctx context.Context, other peer.Target, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_, err := callPullFrom.Call(ctx, c.network.Control, other, c.self.Target())
	return err
}

func (c *Cluster) servePull(_ context.Context, theirs digest, w io.Writer) error {
	c.flush()
	c.mu.Lock()
	sharedDelta := c.shared.Delta(theirs.Shared)
	deltas := c.logs.Deltas(theirs.Positions, theirs.OnlyOrigin)
	c.mu.Unlock()

	buffered := bufio.NewWriter(w)
	encoder, err := newStreamEncoder(buffered)
	if err != nil {
		return err
	}
	if err := encoder.Encode(&deltaHeader{Shared: sharedDelta, Logs: len(deltas)}); err != nil {
		return err
	}
	for i := range deltas {
		if err := encoder.Encode(&deltas[i]); err != nil {
			return err
		}
	}
	return buffered.Flush()
}

func (c *Cluster) requestDeltasOverControl(ctx context.Context, from peer.Target, ours digest) (io.ReadCloser, error) {
	return callPull.Open(ctx, c.network.Control, from, ours)
}

// pull gets what a peer has and this node lacks: of the shared records, and of the log of
// onlyOrigin, or of every log if onlyOrigin is empty.
func (c *Cluster) pull(ctx context.Context, from peer.Target, onlyOrigin string) (err error) {
	defer func() { c.metrics.countPull(err) }()
	ctx, cancel := context.WithTimeout(ctx, pullTimeout)
	defer cancel()
	c.mu.Lock()
	ours := digest{Positions: c.logs.Digest(onlyOrigin), Shared: c.shared.Digest(), OnlyOrigin: onlyOrigin}
	c.mu.Unlock()
	stream, err := c.requestDeltas(ctx, from, ours)
	if err != nil {
		return err
	}
	defer stream.Close()
	defer c.notify() // even a stream that breaks may have brought changes

	sharedDelta, err := c.readDeltas(stream)
	if err != nil {
		return fmt.Errorf("read the records of %s: %w", from, err)
	}
	return c.mergeShared(from, sharedDelta)
}

// readDeltas applies each log's delta as it arrives, and returns the delta of the shared records.
func (c *Cluster) readDeltas(stream io.Reader) (shared.Delta, error) {
	decoder, err := newStreamDecoder(bufio.NewReader(stream))
	if err != nil {
		return shared.Delta{}, err
	}
	var header deltaHeader
	if err := decoder.Decode(&header); err != nil {
		return shared.Delta{}, err
	}
	for range header.Logs {
		var delta hostlog.Delta
		if err := decoder.Decode(&delta); err != nil {
			return shared.Delta{}, err
		}
		c.applyDelta(delta)
	}
	return header.Shared, nil
}

func (c *Cluster) applyDelta(delta hostlog.Delta) {
	c.mu.Lock()
	defer c.mu.Unlock()
	position := delta.Position
	if position.Origin == c.self.Name && position.Generation > c.logs.OwnPosition().Generation {
		c.tasks.Go(func() { c.handleNewerGeneration(position.Generation) })
		return
	}
	advanced := c.logs.ApplyDelta(delta, time.Now())
	if advanced {
		c.updateChecksumLocked()
		c.outbox.addPosition(position)
	}
}
