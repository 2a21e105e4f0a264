package register

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/model/machine"
)

// maxRetryPause bounds the random pause that keeps two proposers from outbidding each other for ever.
const maxRetryPause = 30 * time.Millisecond

// ErrNoMajority means that too few voters answered. The proposal may yet be chosen.
var ErrNoMajority = errors.New("no majority of the volume's copies and its witness answers")

// Ask carries a request to a voter on another node.
type Ask func(context.Context, machine.Voter, Request) (Vote, error)

// Propose tries to make wanted follow from, and returns the roles that the voter self then knows.
// Without an error those are of a later epoch than from, but may be another proposer's. ctx needs a deadline.
// One voter makes one proposal at a time.
func (s *Store) Propose(ctx context.Context, self machine.Voter, from, wanted machine.Roles, ask Ask) (machine.Roles, error) {
	var outbid Ballot
	for {
		own, err := s.Answer(self.ID, Request{Known: from})
		if err != nil || own.Known != from {
			return own.Known, err
		}
		if !slices.Contains(from.Voters(), self) {
			return from, fmt.Errorf("%s has no vote in epoch %d", self.ID, from.Epoch)
		}
		round := NewRound(own, self.ID, outbid, wanted)
		err = s.run(ctx, round, self, ask)
		if err == nil {
			own, err = s.Answer(self.ID, Request{Known: round.Chosen})
			return own.Known, err
		}
		outbid = round.Outbid
		if outbid == (Ballot{}) || !tasks.Pause(ctx, rand.N(maxRetryPause)) {
			return from, err
		}
	}
}

// run returns nil once the round has Chosen.
func (s *Store) run(ctx context.Context, round *Round, self machine.Voter, ask Ask) error {
	for round.Chosen.Epoch == 0 {
		own, err := s.Answer(self.ID, round.Request)
		if err != nil {
			return err
		}
		if round.Hear(self, own) {
			continue
		}
		if err := askOthers(ctx, round, self, ask); err != nil {
			return err
		}
	}
	return nil
}

// askOthers returns nil as soon as the round has moved on, and so does not wait for a voter that is down.
func askOthers(ctx context.Context, round *Round, self machine.Voter, ask Ask) error {
	type answer struct {
		voter machine.Voter
		vote  Vote
		err   error
	}
	request := round.Request
	others := slices.DeleteFunc(request.Known.Voters(), func(v machine.Voter) bool { return v == self })
	answers := make(chan answer, len(others))
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for _, voter := range others {
		asking.Go(func() {
			vote, err := ask(ctx, voter, request)
			answers <- answer{voter, vote, err}
		})
	}
	var silent []string
	for range others {
		a := <-answers
		switch {
		case a.err != nil:
			silent = append(silent, a.voter.Node)
		case round.Hear(a.voter, a.vote):
			return nil
		}
		if round.Outbid != (Ballot{}) {
			return errors.New("the volume's other copy is proposing too")
		}
	}
	slices.Sort(silent)
	return fmt.Errorf("%w: nothing came from %s", ErrNoMajority, strings.Join(silent, " or "))
}
