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

	"rouse/gossip/internal/catalog"
	"rouse/gossip/internal/directory"
	"rouse/gossip/internal/hostlog"
	"rouse/gossip/internal/member"
	"rouse/gossip/internal/mesh"
	"rouse/gossip/internal/record"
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

// memberList is a member.List, or in a simulation one that needs no sockets.
type memberList interface {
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
	catalog   *catalog.Catalog
	view      *view.View
	metrics   *metrics
	mesh      *mesh.Mesh // nil without one

	// Start sets these. A node that stands alone has no network and no members.
	node     cluster.Node
	observer Observer
	network  *Network
	members  memberList
	// requestDeltas sends a digest, and returns the answer.
	requestDeltas func(ctx context.Context, from peer.Target, ours digest) (io.ReadCloser, error)

	ctx   context.Context
	tasks *tasks.Group

	pending         pendingChanges
	outbox          outbox
	repairs         repairQueue
	roundTrips      roundTrips
	logNameConflict sync.Once

	peersChanged chan struct{}
	membershipMu sync.Mutex // guards membership.Peers; the rest of it never changes
	membership   store.Membership

	sharedWriteMu sync.Mutex // held from planning a shared change until it is committed; taken before mu
	notifyMu      sync.Mutex // orders the calls to the observer

	mu        sync.Mutex // guards the rest
	logs      *hostlog.Replica
	shared    *shared.Set
	checksums recentChecksums
	// staleCaches holds the nodes whose copy on disk is out of date.
	staleCaches map[string]bool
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
	if err := c.checkNodeName(); err != nil {
		_ = c.store.Close() // nothing is unwritten
		return nil, err
	}
	c.shared.Commit(records, c.applyShared)
	return c, nil
}

func newCluster(opts Options) *Cluster {
	c := &Cluster{opts: opts, self: member.Member{Name: opts.Name, BootID: rand.Text()[:10]}, shared: shared.NewSet(), directory: directory.New(opts.Logger)}
	c.catalog = catalog.New(catalog.Options{Store: catalogStore{c}, Node: opts.Name, Key: opts.Key, OnRelease: c.directory.SetLatestRelease})
	c.view = view.New(filepath.Join(opts.Dir, "view.db"), c.directory, c.Peers)
	c.logs = hostlog.New(opts.Name, uint64(max(time.Now().UnixNano(), 1)), c.applyOwnedLocked)
	c.staleCaches = map[string]bool{}
	c.peersChanged = make(chan struct{}, 1)
	c.pending.init()
	c.outbox.init()
	c.repairs.init()
	c.metrics = newMetrics(c, opts.Metrics)
	c.tasks, c.ctx = tasks.NewGroup()
	return c
}

// checkNodeName refuses a new name for a member, whose machines would be listed
// twice: the old name's records have nobody left to withdraw them.
func (c *Cluster) checkNodeName() error {
	m := c.membership
	if m.Name == c.opts.Name {
		return nil
	}
	if len(m.Peers) > 0 {
		return fmt.Errorf("the cluster knows the node in %s as %s, and not %s: pass --name %[2]s", c.opts.Dir, m.Name, c.opts.Name)
	}
	c.membership.Name = c.opts.Name
	if m.DiskID == "" {
		c.membership.DiskID = rand.Text()
	}
	return c.store.SaveMembership(c.membership)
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
		c.requestDeltas = c.requestDeltasOverControl
		c.loadCache()
	}
	c.publishNode(node)
	c.tasks.Go(c.publishLoop)
	c.tasks.Go(c.maintenanceLoop)
	if network == nil {
		return c.rewrap()
	}
	c.serveCalls()
	network.Control.Serve()
	c.tasks.Go(c.receiveLoop)
	c.tasks.Go(c.spreadLoop)
	c.tasks.Go(c.pingLoop)
	c.tasks.Go(c.savePeersLoop)
	if err := c.join(ctx); err != nil {
		return err
	}
	c.tasks.Go(c.rejoinLoop)
	return errors.Join(c.savePeers(), c.rewrap())
}

func (c *Cluster) publishNode(node cluster.Node) {
	c.node = node
	c.pending.set(record.Key(directory.KindNode, node.Name), record.Encode(directory.NodeRecord{Node: node, BootID: c.self.BootID, DiskID: c.membership.DiskID}))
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
