// Package register is how the copies of a mirrored volume agree on their roles.
//
// The roles of each epoch are chosen once, by single-decree Paxos among the voters of the epoch
// before. So any voter can be replaced, and a new one needs no state. No step depends on a clock.
//
//	a proposer                       each voter, the proposer's own first
//	Request{Known, Ballot}     ───►  promises to accept no lower ballot
//	Request{…, Proposal}       ───►  accepts, once a majority has promised
//	Request{Known: Proposal}   ───►  learns what a majority has accepted
//
// This file is the protocol, and does no I/O. A voter answers with its whole Vote, once that is on disk.
package register

import (
	"cmp"
	"slices"

	"rouse/internal/model/machine"
)

// Ballot orders the rounds within one epoch.
type Ballot struct {
	Number   uint64 `json:"number"`
	Proposer string `json:"proposer"`
}

func (b Ballot) above(other Ballot) bool {
	return cmp.Or(cmp.Compare(b.Number, other.Number), cmp.Compare(b.Proposer, other.Proposer)) > 0
}

// Vote is all that a voter remembers. The other fields are about the epoch after Known.
type Vote struct {
	Known      machine.Roles `json:"known"`
	Promised   Ballot        `json:"promised,omitzero"`
	AcceptedIn Ballot        `json:"accepted_in,omitzero"`
	Accepted   machine.Roles `json:"accepted,omitzero"`
}

// Request always tells a voter of roles that have been chosen. With a Ballot it also asks for a
// promise, and with a Proposal for an acceptance.
type Request struct {
	Known    machine.Roles `json:"known"`
	Ballot   Ballot        `json:"ballot,omitzero"`
	Proposal machine.Roles `json:"proposal,omitzero"`
}

// After returns the vote once it has answered a request.
func (v Vote) After(r Request) Vote {
	if r.Known.Epoch > v.Known.Epoch {
		v = Vote{Known: r.Known}
	}
	if r.Known != v.Known || v.Promised.above(r.Ballot) {
		return v
	}
	v.Promised = r.Ballot
	if r.Proposal.Epoch != 0 {
		v.AcceptedIn = r.Ballot
		v.Accepted = r.Proposal
	}
	return v
}

// Round is one try to choose the next epoch's roles.
type Round struct {
	// Request is what the voters are to be asked now.
	Request Request
	// Chosen is set once the round has found roles of a later epoch, which may be another proposer's.
	Chosen machine.Roles
	// Outbid is the highest ballot for which a voter has refused.
	Outbid Ballot

	proposal   machine.Roles
	proposalIn Ballot
	agreed     []string
}

// NewRound begins a round above any that own has seen. The proposer's own vote must answer the first
// request before any other is asked, so that a proposer which crashes never uses a ballot twice.
func NewRound(own Vote, proposer string, above Ballot, wanted machine.Roles) *Round {
	ballot := Ballot{max(own.Promised.Number, above.Number) + 1, proposer}
	wanted.Epoch = own.Known.Epoch + 1
	round := &Round{Request: Request{Known: own.Known, Ballot: ballot}, proposal: wanted}
	if len(own.Known.Voters()) == 1 {
		// A lone voter chooses in one write. An acceptance that a crash left behind would be
		// completed later, and might call a mirror in sync that has missed writes since.
		round.Chosen = wanted
	}
	return round
}

// Hear takes a voter's answer to any request of the round. It reports whether Request or Chosen has changed.
func (r *Round) Hear(voter machine.Voter, answer Vote) bool {
	asked := r.Request
	accepting := asked.Proposal.Epoch != 0
	switch {
	case r.Chosen.Epoch != 0:
		return false
	case answer.Known.Epoch > asked.Known.Epoch:
		r.Chosen = answer.Known
		return true
	case answer.Known != asked.Known, !slices.Contains(asked.Known.Voters(), voter), slices.Contains(r.agreed, voter.ID):
		return false
	case answer.Promised != asked.Ballot:
		if answer.Promised.above(r.Outbid) {
			r.Outbid = answer.Promised
		}
		return false
	case accepting && answer.AcceptedIn != asked.Ballot:
		return false
	}
	r.agreed = append(r.agreed, voter.ID)
	if !accepting && answer.AcceptedIn.above(r.proposalIn) { // that proposal may have been chosen
		r.proposal = answer.Accepted
		r.proposalIn = answer.AcceptedIn
	}
	if 2*len(r.agreed) <= len(asked.Known.Voters()) {
		return false
	}
	r.agreed = nil
	r.Request.Proposal = r.proposal
	if accepting {
		r.Chosen = r.proposal
	}
	return true
}
