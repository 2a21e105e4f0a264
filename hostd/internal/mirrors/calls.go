package mirrors

import (
	"context"
	"errors"

	"rouse/hostd/internal/register"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
)

const (
	callVote         = peer.Method[voteRequest, register.Vote]("/v1/mirrors/vote")
	callEnrolWitness = peer.Method[machine.Volume, string]("/v1/mirrors/enrol-witness")
	callCreateMirror = peer.Method[followRequest, machine.Volume]("/v1/mirrors/create")
	callFollow       = peer.Method[followRequest, bool]("/v1/mirrors/follow")
	callTakeOver     = peer.Method[takeOverRequest, bool]("/v1/mirrors/take-over")
)

func (k *Keeper) serve(control *peer.Control) {
	callVote.Serve(control, k.voteHere)
	callEnrolWitness.Serve(control, k.enrolWitnessHere)
	callCreateMirror.Serve(control, k.createMirrorHere)
	callFollow.Serve(control, k.followHere)
	callTakeOver.Serve(control, k.takeOverHere)
}

var errNoNetwork = errors.New("the node has yet to join its cluster")

// locate returns another node, even if it seems down: a vote must not wait for gossip to notice its return.
func (k *Keeper) locate(name string) (*Network, cluster.Member, error) {
	network := k.network.Load()
	if network == nil {
		return nil, cluster.Member{}, errNoNetwork
	}
	node, known := network.Peer(name)
	if !known || network.Control == nil {
		return nil, node, machine.Errorf(machine.ErrUnreachable, "%s is not in the cluster", name)
	}
	return network, node, nil
}

func call[Arg, Result any](ctx context.Context, k *Keeper, name string, method peer.Method[Arg, Result], arg Arg) (result Result, err error) {
	network, node, err := k.locate(name)
	if err != nil {
		return result, err
	}
	return method.Call(ctx, network.Control, peer.TargetOf(&node.Node), arg)
}

type voteRequest struct {
	Voter string `json:"voter"`
	register.Request
}

// ask implements register.Ask.
func (c *volumeCopy) ask(ctx context.Context, voter machine.Voter, request register.Request) (register.Vote, error) {
	vote, err := call(ctx, c.Keeper, voter.Node, callVote, voteRequest{voter.ID, request})
	if errors.Is(err, machine.ErrNotFound) {
		c.setGone(voter)
	}
	return vote, err
}

func (k *Keeper) voteHere(_ context.Context, r voteRequest) (register.Vote, error) {
	if !k.Tasks.Enter() {
		return register.Vote{}, k.Tasks.Context().Err()
	}
	defer k.Tasks.Leave()
	if c := k.find(r.Voter); c != nil {
		defer c.nudge()
	}
	return k.votes.Answer(r.Voter, r.Request)
}

// copyHere returns a copy that has learnt the roles in a call to it.
func (k *Keeper) copyHere(id string, roles machine.Roles) (*volumeCopy, error) {
	c := k.find(id)
	if c == nil {
		return nil, machine.Errorf(machine.ErrNotFound, "%s has no mirrored volume %s", k.Node, id)
	}
	return c, c.learn(roles)
}
