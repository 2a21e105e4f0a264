// Package mirrors keeps the copies of mirrored volumes on one node, and is a witness for others.
//
// Three layers each do one thing. Package register chooses who is the primary, and whether the mirror
// is in sync. Package volumeserver carries the data, and acts on the role that it was last given. This
// package proposes roles, hands them to the server, and makes the copy's machine fit them:
//
//	                 P alone ──── M has caught up ────► P and M in sync
//	                    ▲ ◄──── M is silent: P votes it out ────┘ │
//	M rebuilt elsewhere ┘                                         │ P is lost, or hands over:
//	                    M alone, and P is its mirror ◄────────────┘ M votes itself in
//
// Each copy has two loops. guard.go has the quick steps that a machine may be waiting for, and
// tend.go the slow ones. Both work from what is on disk, so a restart of the node loses nothing.
package mirrors

import (
	"context"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"rouse/hostd/internal/register"
	"rouse/hostd/internal/volumes"
	"rouse/hostd/internal/volumeserver"
	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
)

// DefaultRebuildAfter outlasts a server's reboot.
const DefaultRebuildAfter = 5 * time.Minute

// Machines is what a Keeper needs of its host's machines.
type Machines interface {
	Get(id string) (machine.Status, error)
	// Expect fails unless the host could run a config, and fetches its image.
	Expect(app string, config *machine.Config) error
	Create(order cluster.Order) (machine.Status, error)
	Update(ctx context.Context, id string, u machine.Update) (machine.Status, error)
	Cordon(ctx context.Context, id string, cordoned bool) error
	DestroyDrained(ctx context.Context, id string) error
	// Promote makes a standby a machine like any other, and with start also starts it, in one commit.
	Promote(ctx context.Context, id string, start bool) error
	// HandOverVolume calls handOver while a volume's machine is stopped, and its requests are held.
	HandOverVolume(ctx context.Context, app, id string, handOver func(before *machine.Status)) error
}

// Cluster is what a Keeper needs of the other nodes.
type Cluster interface {
	Peer(name string) (cluster.Member, bool)
	Nearest(wanted func(cluster.Member) bool) []cluster.Member
	Volumes(app string) []machine.Volume
	Machines(app string) []cluster.Listing
	// Refresh pulls the latest records of some nodes, and TellEdges has the edges pull this node's.
	Refresh(ctx context.Context, names ...string)
	TellEdges(ctx context.Context)
	// PlaceVolume calls create for the hosts that could take a volume, and to which objection has none, until one has room.
	PlaceVolume(
		ctx context.Context, v machine.Volume, needs machine.Config, objection func(host string) string, create func(host string) (machine.Volume, error),
	) (machine.Volume, error)
	DestroyVolume(ctx context.Context, v machine.Volume) (machine.Volume, error)
}

// Network is a node's way to the others. Control and Key are nil on one that stands alone.
type Network struct {
	Cluster
	Control *peer.Control
	Key     *peer.Key
	Bind    netip.AddrPort
	// OnSilence is told of an app whose primary's beats have stopped. It may have the mirror take over.
	OnSilence func(app string)
}

// Options is what a Keeper needs of its host. Every field is required.
type Options struct {
	// Dir holds the votes.
	Dir, Node string
	Volumes   *volumes.Manager
	Machines  Machines
	// RebuildAfter is how long a node may be down before its copies and its witnesses are replaced.
	RebuildAfter time.Duration
	Tasks        *tasks.Group
	Logger       *slog.Logger
}

// Keeper is safe for concurrent use.
type Keeper struct {
	Options
	votes *register.Store
	// network is nil until Start.
	network atomic.Pointer[Network]

	mu        sync.Mutex // guards the rest
	copies    map[string]*volumeCopy
	downSince map[string]time.Time
}

// Open reads the votes, and returns a Keeper that has no copy until Observe.
func Open(opts Options) (*Keeper, error) {
	votes, err := register.Open(opts.Dir, func(err error) { opts.Logger.Error("a vote is lost", "error", err) })
	return &Keeper{Options: opts, votes: votes, copies: map[string]*volumeCopy{}, downSince: map[string]time.Time{}}, err
}

// Start lets the Keeper call other nodes. The view should be as complete as it can be.
func (k *Keeper) Start(network Network) {
	k.network.Store(&network)
	if network.Control != nil {
		k.serve(network.Control)
	}
	k.Tasks.Go(k.dismissWitnesses)
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, c := range k.copies {
		c.nudge()
	}
}

// Observe is told of every volume, and of each change to one. It does not block.
func (k *Keeper) Observe(v machine.Volume) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if c := k.copies[v.ID]; c != nil {
		c.nudge()
	} else if v.State == machine.Created && k.needsKeeping(v) {
		k.copies[v.ID] = k.startCopy(v)
	}
}

// needsKeeping does not go by the volume's record alone, which may lag behind the vote and the server.
func (k *Keeper) needsKeeping(v machine.Volume) bool {
	record, _ := k.votes.Get(v.ID)
	return v.IsMirrored() || record.Known.Mirror.ID != "" || volumeserver.HasRegions(volumes.File(k.Volumes.Dir(), v.ID))
}

// find returns nil for a volume that is not mirrored.
func (k *Keeper) find(id string) *volumeCopy {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.copies[id]
}

// Has reports whether a volume is mirrored, and so has to be used through its server.
func (k *Keeper) Has(id string) bool { return k.find(id) != nil }

// CheckPrimary fails with machine.ErrPrecondition if another copy of the volume is known to be the primary.
func (k *Keeper) CheckPrimary(id string) error {
	if c := k.find(id); c != nil {
		return c.checkPrimary()
	}
	return nil
}

// isDown reports whether a node has been down for RebuildAfter, or is no longer in the cluster.
func (k *Keeper) isDown(network *Network, name string) bool {
	node, known := network.Peer(name)
	k.mu.Lock()
	defer k.mu.Unlock()
	if !known || node.Alive {
		delete(k.downSince, name)
		return !known
	}
	if k.downSince[name].IsZero() {
		k.downSince[name] = time.Now()
	}
	return time.Since(k.downSince[name]) >= k.RebuildAfter
}
