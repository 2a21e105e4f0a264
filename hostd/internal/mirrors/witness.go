package mirrors

import (
	"context"
	"slices"
	"time"

	"rouse/hostd/internal/register"
	"rouse/hostd/internal/volumes"
	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

const (
	witnessPrefix = "wit_"
	// witnessInterval is how often a primary makes sure of its witness, and a node looks for votes that nobody needs.
	witnessInterval = 10 * time.Minute
)

// witnessCheck is what a primary has last told its witness.
type witnessCheck struct {
	epoch         uint64
	startedAt, at time.Time
}

// keepWitness replaces a witness that is lost, or on a cordoned node if there is a better. With too few nodes there is none.
func (c *volumeCopy) keepWitness(network *Network, roles machine.Roles) error {
	node, _ := network.Peer(roles.Witness.Node)
	lost := roles.Witness.ID == "" || c.isLost(network, roles.Witness)
	if !lost && node.Alive {
		c.tellWitness(roles, node)
	}
	mirror, _ := network.Peer(roles.Mirror.Node)
	if !lost && !node.Cordoned || roles.InSync && !mirror.Alive {
		return nil
	}
	candidates := c.witnessCandidates(network, roles.Mirror.Node)
	if !lost {
		candidates = slices.DeleteFunc(candidates, func(other cluster.Member) bool { return other.Cordoned })
	}
	next := c.enrolWitness(candidates)
	if next == roles.Witness || next.ID == "" && node.Name != "" { // one that is only down may return
		return nil
	}
	return c.propose(roles, "a volume's witness has changed", func(r *machine.Roles) { r.Witness = next })
}

// tellWitness finds out whether the witness still has its vote, after anything that might have changed that.
func (c *volumeCopy) tellWitness(roles machine.Roles, node cluster.Member) {
	last := c.witnessTold
	if last.epoch == roles.Epoch && last.startedAt.Equal(node.StartedAt) && time.Since(last.at) < witnessInterval {
		return
	}
	ctx, cancel := context.WithTimeout(c.ctx, voteTimeout)
	defer cancel()
	if vote, err := c.ask(ctx, roles.Witness, register.Request{Known: roles}); err == nil && c.learn(vote.Known) == nil {
		c.witnessTold = witnessCheck{roles.Epoch, node.StartedAt, time.Now()}
	}
}

// witnessCandidates returns the nodes that have neither copy: the nearest first, and the cordoned last.
func (c *volumeCopy) witnessCandidates(network *Network, mirrorNode string) (candidates []cluster.Member) {
	for _, cordoned := range []bool{false, true} {
		candidates = append(candidates, network.Nearest(func(node cluster.Member) bool {
			return node.CopiesVolumes && !node.Leaving && node.Cordoned == cordoned && node.Name != c.Node && node.Name != mirrorNode
		})...)
	}
	return candidates
}

// enrolWitness returns a new voter on the first node that makes one, or else the zero Voter.
func (c *volumeCopy) enrolWitness(candidates []cluster.Member) machine.Voter {
	const maxTries = 3
	for _, node := range candidates[:min(len(candidates), maxTries)] {
		ctx, cancel := context.WithTimeout(c.ctx, voteTimeout)
		id, err := call(ctx, c.Keeper, node.Name, callEnrolWitness, c.shown())
		cancel()
		if err == nil {
			return machine.Voter{Node: node.Name, ID: id}
		}
	}
	return machine.Voter{}
}

func (k *Keeper) enrolWitnessHere(_ context.Context, primary machine.Volume) (string, error) {
	id := witnessPrefix + machine.NewID()
	return id, k.votes.Enrol(id, primary.App, primary.SeriesID(), primary.Mirroring.Roles)
}

// dismissWitnesses removes the votes that no volume needs any more, until the host closes.
func (k *Keeper) dismissWitnesses() {
	for tasks.Pause(k.Tasks.Context(), witnessInterval) {
		for id, record := range k.votes.All() {
			if time.Since(record.EnrolledAt) < witnessInterval || k.isNeeded(id, record) {
				continue
			}
			if err := k.votes.Remove(id); err != nil {
				k.Logger.Warn("a vote that nobody needs was not removed", "error", err)
			}
		}
	}
}

func (k *Keeper) isNeeded(id string, record register.Record) bool {
	if volumes.IsID(id) {
		_, exists := k.Volumes.Get(id)
		return exists
	}
	all := k.network.Load().Volumes(record.App)
	known := machine.Volume{Series: record.Series, Mirroring: machine.Mirroring{Roles: record.Known}}
	listed := slices.ContainsFunc(all, func(v machine.Volume) bool { return v.SeriesID() == record.Series })
	return listed && machine.LatestRoles(&known, all).Witness.ID == id
}
