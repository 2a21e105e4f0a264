// Package gossip gives every node a view of the cluster, with no leader and no
// agreement. A node publishes records about itself and its machines, passes on
// the news that it hears, and asks a peer for whatever it finds it has missed.
// Records that no node owns, such as apps, are kept on every node's disk, and
// their last writer wins. The view is a hint: a host's answer is the fact.
package gossip

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"path/filepath"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"rouse/gossip/internal/directory"
	"rouse/gossip/internal/hostlog"
	"rouse/gossip/internal/member"
	"rouse/gossip/internal/mesh"
	"rouse/gossip/internal/shared"
	"rouse/gossip/internal/store"
	"rouse/gossip/internal/view"
	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
	"rouse/internal/peer"
)

// Observer is told of changes to the view, one call at a time. It must not block.
type Observer interface {
	SetPeers(peers []cluster.Member)
	SetRoundTrip(node string, roundTrip time.Duration)
	// SetMachines gets all of an app's machines, oldest first.
	SetMachines(app string, machines []cluster.Listing)
	SetDomain(domain cluster.Domain)
	RemoveDomain(hostname string)
}

// Options configures a Cluster.
type Options struct {
	// Dir holds cluster.db, view.db and heard/.
	Dir  string
	Name string
	// Key seals secrets. It is the cluster key, if the node has one.
	Key     *peer.Key
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Network is how a node meets others.
type Network struct {
	Bind    netip.AddrPort
	Key     *peer.Key
	Control *peer.Control
	// Seeds are nodes to join, besides those that are remembered.
	Seeds []netip.AddrPort
	// Founder lets a new node start although none of its seeds answers.
	Founder bool
}

// members is a member.List, or in a simulation one that needs no sockets.
type members interface {
	Join(addr netip.AddrPort) error
	Leave()
	Close()
	Others() []member.Member
	Alive(name, boot string) bool
	Changed() <-chan struct{}
	Send(to netip.AddrPort, datagram []byte)
	Inbox() <-chan []byte
}

// Cluster is one node's part in a cluster. It is safe for concurrent use.
type Cluster struct {
	opts      Options
	self      member.Member
	store     *store.Store
	directory *directory.Directory
	view      *view.View
	metrics   *metrics
	mesh      *mesh.Mesh // nil without one

	// Start sets these. A node that stands alone has no network and no members.
	node     cluster.Node
	observer Observer
	network  *Network
	members  members
	// askPeer sends a digest, and returns the answer.
	askPeer func(ctx context.Context, from peer.Target, ours digest) (io.ReadCloser, error)

	ctx   context.Context
	tasks *tasks.Group

	pending    pending
	outbox     outbox
	repairs    repairs
	roundTrips roundTrips
	rivalSeen  sync.Once

	peersChanged chan struct{}
	remembering  sync.Mutex // guards membership.Peers; the rest of it never changes
	membership   store.Membership

	belonging sync.Mutex // orders changes to secrets and releases; taken before sharing
	sharing   sync.Mutex // held from planning a shared change until it is committed; taken before mu
	notifying sync.Mutex // orders the calls to the observer

	mu     sync.Mutex // guards the rest
	logs   *hostlog.Replica
	shared *shared.Set
	sums   recentSums
	// uncached holds the nodes whose copy on disk is out of date.
	uncached map[string]bool
}

// Open reads what the node knew of its cluster. Records may be published at
// once, and nobody hears of them until Start.
func Open(opts Options) (*Cluster, error) {
	file, records, membership, err := store.Open(filepath.Join(opts.Dir, "cluster.db"))
	if err != nil {
		return nil, err
	}
	c := newCluster(opts)
	c.store = file
	c.membership = membership
	if err := c.claimDirectory(); err != nil {
		_ = c.store.Close() // nothing is unwritten
		return nil, err
	}
	c.shared.Commit(records, c.putShared)
	return c, nil
}

func newCluster(opts Options) *Cluster {
	c := &Cluster{opts: opts, self: member.Member{Name: opts.Name, Boot: rand.Text()[:10]}, shared: shared.NewSet(), directory: directory.New(opts.Logger)}
	c.view = view.New(filepath.Join(opts.Dir, "view.db"), c.directory, c.Peers)
	c.logs = hostlog.New(opts.Name, uint64(max(time.Now().UnixNano(), 1)), c.putOwnedLocked)
	c.uncached = map[string]bool{}
	c.peersChanged = make(chan struct{}, 1)
	c.pending.init()
	c.outbox.init()
	c.repairs.init()
	c.metrics = newMetrics(c, opts.Metrics)
	c.tasks, c.ctx = tasks.NewGroup()
	return c
}

// claimDirectory refuses a new name for a member, whose machines would be listed
// twice: the old name's records have nobody left to withdraw them.
func (c *Cluster) claimDirectory() error {
	m := c.membership
	if m.Name == c.opts.Name {
		return nil
	}
	if len(m.Peers) > 0 {
		return fmt.Errorf("the cluster knows the node in %s as %s, and not %s: pass --name %[2]s", c.opts.Dir, m.Name, c.opts.Name)
	}
	c.membership.Name = c.opts.Name
	if m.Disk == "" {
		c.membership.Disk = rand.Text()
	}
	return c.store.Remember(c.membership)
}

// Start announces the node, which must have published all its machines, and
// learns the cluster if it can. network is nil for a node that stands alone.
func (c *Cluster) Start(ctx context.Context, node cluster.Node, observer Observer, network *Network) error {
	c.observer = observer
	c.network = network
	c.self.Addr = node.Addr
	if network != nil {
		list, err := member.Listen(c.self, network.Bind, network.Key, c.opts.Logger)
		if err != nil {
			return fmt.Errorf("%w: choose another address with --bind", err)
		}
		c.members = list
		c.askPeer = c.askOverControl
		c.loadCache()
	}
	c.publishNode(node)
	c.tasks.Go(c.publishLoop)
	c.tasks.Go(c.upkeepLoop)
	if network == nil {
		return c.rewrap()
	}
	c.serveCalls()
	network.Control.Serve()
	c.tasks.Go(c.receiveLoop)
	c.tasks.Go(c.spreadLoop)
	c.tasks.Go(c.measureLoop)
	c.tasks.Go(c.rememberLoop)
	if err := c.join(ctx); err != nil {
		return err
	}
	c.tasks.Go(c.rejoinLoop)
	return errors.Join(c.rememberPeers(), c.rewrap())
}

func (c *Cluster) publishNode(node cluster.Node) {
	c.node = node
	c.pending.set(directory.Key(directory.KindNode, node.Name), directory.Encode(directory.NodeRecord{Node: node, Boot: c.self.Boot, Disk: c.membership.Disk}))
	c.flush()
}

// Leave tells the other nodes to send nothing more to this one, and to expect it back.
func (c *Cluster) Leave() {
	if c.members != nil {
		leaving := c.node
		leaving.Leaving = true
		c.publishNode(leaving)
		c.spread()
		c.members.Leave()
	}
}

// Close stops all work.
func (c *Cluster) Close() error {
	c.tasks.Cancel()
	if c.members != nil {
		c.members.Close()
	}
	c.tasks.Close()
	c.view.Close()
	var err error
	if c.mesh != nil {
		err = c.mesh.Close()
	}
	return errors.Join(err, c.saveCache(), c.store.Close())
}
