package localnode

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/lab/wan"
	"rouse/internal/peer"
)

// Cluster is nodes that join the first of them.
type Cluster struct {
	// Command is the rouse binary, and Dir gets a directory for each node.
	Command []string
	Dir     string
	// Network, if set, carries all traffic between the nodes.
	Network *wan.Network
	Nodes   []*Node

	key *peer.Key
}

// Add returns a new node, which has not been started.
func (c *Cluster) Add(name, region string, flags ...string) (*Node, error) {
	if c.key == nil {
		c.key = peer.NewKey()
	}
	n := &Node{
		Command: c.Command,
		Dir:     filepath.Join(c.Dir, name),
		Name:    name,
		Flags:   append([]string{"--region", region}, flags...),
		Env:     []string{peer.KeyVariable + "=" + c.key.Text()},
	}
	if err := errors.Join(os.Mkdir(n.Dir, 0o700), c.Move(n)); err != nil {
		return nil, err
	}
	if len(c.Nodes) > 0 {
		n.Seed = c.Nodes[0]
	}
	c.Nodes = append(c.Nodes, n)
	return n, nil
}

// Move gives a node a new address for its next start.
func (c *Cluster) Move(n *Node) (err error) {
	if c.Network != nil {
		n.Site, err = c.Network.Add()
		return err
	}
	addr := wan.LoopbackAddr()
	n.Site = &wan.Site{Bind: addr, Advertise: addr}
	return nil
}

// Start starts the nodes that are not running, and returns once each has measured
// its distance to all.
func (c *Cluster) Start(ctx context.Context) error {
	start := func(n *Node) error {
		if n.Running() {
			return nil
		}
		return n.Start()
	}
	if err := start(c.Nodes[0]); err != nil {
		return err
	}
	if err := errors.Join(tasks.Each(c.Nodes[1:], start)...); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		if agreed, err := c.agreeOnStarts(ctx); agreed || err != nil {
			return err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// agreeOnStarts is false while any node takes another's former start for the present one.
func (c *Cluster) agreeOnStarts(ctx context.Context) (bool, error) {
	starts := map[string]bool{}
	for _, n := range c.Nodes {
		if err := n.Client.AwaitHosts(ctx, len(c.Nodes)); err != nil {
			return false, err
		}
		hosts, err := n.Client.Hosts(ctx)
		if err != nil {
			return false, err
		}
		for _, host := range hosts {
			if host.RoundTrip != nil {
				starts[host.Name+host.StartedAt.String()] = true
			}
		}
	}
	return len(starts) == len(c.Nodes), nil
}

// Close destroys every app, so that no process is left, and stops the nodes.
func (c *Cluster) Close() (err error) {
	if c.Network != nil {
		defer c.Network.Close()
		for _, a := range c.Nodes {
			for _, b := range c.Nodes {
				c.Network.Heal(a.Site, b.Site)
			}
		}
	}
	if len(c.Nodes) > 0 && c.Nodes[0].Token != "" {
		err = c.Start(context.Background())
		if c.Nodes[0].Running() {
			err = errors.Join(err, c.Nodes[0].destroyApps())
		}
	}
	return errors.Join(err, c.Stop())
}

// Stop stops the nodes, and leaves their machines as they are.
func (c *Cluster) Stop() error {
	return errors.Join(tasks.Each(c.Nodes, func(n *Node) error {
		if !n.Running() {
			return nil
		}
		return n.Stop()
	})...)
}
