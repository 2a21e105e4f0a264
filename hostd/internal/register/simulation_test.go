package register

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

// The simulation runs the real Vote and Round under a network that loses, repeats, delays and
// reorders, with proposers that crash and voters that are lost and replaced. Around them is a model
// of what a volume's server does with the roles. Nothing in it has a clock, so no lease helps.

// bug is a mistake that is planted, to show that the simulation would find it.
type bug string

const (
	noBug             bug = ""
	forgetsPromises   bug = "a voter forgets its promise in a crash"
	forgetsAccepted   bug = "a voter forgets what it has accepted"
	hidesAccepted     bug = "a proposer ignores what voters have accepted"
	returnsEmpty      bug = "a witness that has lost its disk votes again"
	aloneBeforeVote   bug = "a primary acknowledges alone before the vote"
	noFence           bug = "a promoted mirror still takes the old primary's writes"
	loneVoterAccepts  bug = "a lone voter chooses in two writes"
	inSyncBeforeFlush bug = "a mirror counts as in sync before it has caught up"
)

type simVoter struct {
	machine.Voter
	vote   Vote
	lost   bool
	isCopy bool
	round  *Round
	outbid Ballot
	// role is the epoch that the copy's server acts on, which may lag behind the vote.
	role machine.Roles
	// paired is set while a primary's server acknowledges nothing without the mirror.
	paired bool
	writes map[int]bool
}

type message struct {
	proposer, voter *simVoter
	round           *Round
	request         Request
	answer          *Vote
}

type simulation struct {
	*rand.Rand
	bug          bug
	voters       []*simVoter
	network      []message
	chosen       map[uint64]machine.Roles
	acknowledged []int
	// ackEpoch is the highest epoch in which a write was acknowledged.
	ackEpoch   uint64
	takeovers  int
	violations []string
}

func newSimulation(seed uint64, planted bug) *simulation {
	s := &simulation{Rand: rand.New(rand.NewPCG(seed, 1)), bug: planted, chosen: map[uint64]machine.Roles{}}
	primary := s.enrol(true)
	roles := machine.Roles{Epoch: 1, Primary: primary.Voter, Mirror: s.enrol(true).Voter, Witness: s.enrol(false).Voter}
	s.chosen[1] = roles
	primary.vote.Known = roles
	return s
}

func (s *simulation) enrol(isCopy bool) *simVoter {
	v := &simVoter{Voter: machine.Voter{ID: fmt.Sprint("v", len(s.voters))}, isCopy: isCopy, writes: map[int]bool{}}
	s.voters = append(s.voters, v)
	return v
}

func (s *simulation) find(wanted machine.Voter) *simVoter {
	return s.voters[slices.IndexFunc(s.voters, func(v *simVoter) bool { return v.Voter == wanted })]
}

func (s *simulation) violate(format string, args ...any) {
	s.violations = append(s.violations, fmt.Sprintf(format, args...))
}

// pick returns a voter of the newest roles, and sometimes any other.
func (s *simulation) pick() *simVoter {
	roles := s.chosen[uint64(len(s.chosen))]
	if s.IntN(8) == 0 {
		return s.voters[s.IntN(len(s.voters))]
	}
	return s.find([]machine.Voter{roles.Primary, roles.Mirror, roles.Witness}[s.IntN(3)])
}

func (s *simulation) step() {
	v := s.pick()
	switch n := s.IntN(100); {
	case n < 45:
		s.deliver()
	case n < 47:
		s.crash(v)
	case v.lost:
	case n < 54:
		v.vote = v.vote.After(Request{Known: s.pick().vote.Known}) // gossip
	case !v.isCopy:
	case n < 64:
		s.assume(v)
	case n < 76:
		s.propose(v)
	case n < 86:
		s.join(v)
	default:
		s.write(v)
	}
}

func (s *simulation) crash(v *simVoter) {
	v.round = nil
	v.outbid = Ballot{}
	v.role = machine.Roles{}
	v.paired = false
	switch {
	case s.bug == forgetsPromises:
		v.vote.Promised = v.vote.AcceptedIn
	case s.bug == forgetsAccepted:
		v.vote.AcceptedIn = Ballot{}
	case !v.isCopy && s.IntN(3) == 0:
		v.vote = Vote{}
		v.lost = s.bug != returnsEmpty
	}
}

// assume gives a server the newest roles that its node knows.
func (s *simulation) assume(v *simVoter) {
	known := v.vote.Known
	if known.Epoch > v.role.Epoch {
		v.role = known
		v.paired = known.InSync
	}
}

func (s *simulation) propose(v *simVoter) {
	known := v.vote.Known
	wanted := known
	switch {
	case v.round != nil && s.IntN(4) > 0, !slices.Contains(known.Voters(), v.Voter):
		return
	case known.Mirror == v.Voter:
		wanted = known.Promoted()
	case s.IntN(4) == 0:
		wanted.Witness = s.enrol(false).Voter
	case s.IntN(6) == 0:
		wanted.Mirror = s.enrol(true).Voter
		wanted.InSync = false
	default:
		wanted.InSync = false
		v.paired = v.paired && s.bug != aloneBeforeVote
	}
	s.begin(v, wanted)
}

func (s *simulation) begin(v *simVoter, wanted machine.Roles) {
	v.round = NewRound(v.vote, v.ID, v.outbid, wanted)
	if s.bug == loneVoterAccepts {
		v.round.Chosen = machine.Roles{}
	}
	s.send(v)
}

// send is Store.run, up to its wait.
func (s *simulation) send(v *simVoter) {
	round := v.round
	if s.IntN(20) == 0 { // between any two of its writes
		s.crash(v)
		return
	}
	if round.Chosen.Epoch != 0 {
		s.record(round.Chosen)
		v.vote = v.vote.After(Request{Known: round.Chosen})
		v.round = nil
		return
	}
	v.vote = v.vote.After(round.Request)
	if s.hear(v, v, v.vote) {
		s.send(v)
		return
	}
	for _, other := range round.Request.Known.Voters() {
		if other != v.Voter {
			s.network = append(s.network, message{proposer: v, voter: s.find(other), round: round, request: round.Request})
		}
	}
}

func (s *simulation) hear(proposer, voter *simVoter, answer Vote) bool {
	if s.bug == hidesAccepted && proposer.round.Request.Proposal.Epoch == 0 {
		answer.AcceptedIn = Ballot{}
	}
	defer func() { proposer.outbid = proposer.round.Outbid }()
	return proposer.round.Hear(voter.Voter, answer)
}

func (s *simulation) record(roles machine.Roles) {
	earlier, found := s.chosen[roles.Epoch]
	switch {
	case found && earlier != roles:
		s.violate("epoch %d has two sets of roles", roles.Epoch)
	case !found && roles.Primary != s.chosen[roles.Epoch-1].Primary:
		s.takeovers++
	}
	s.chosen[roles.Epoch] = roles
}

func (s *simulation) deliver() {
	if len(s.network) == 0 {
		return
	}
	i := max(len(s.network)-1-s.IntN(6), 0)
	if s.IntN(10) == 0 {
		i = s.IntN(len(s.network))
	}
	m := s.network[i]
	if s.IntN(10) > 0 { // or else it comes again
		s.network = slices.Delete(s.network, i, i+1)
	}
	switch {
	case s.IntN(5) == 0, m.voter.lost:
	case m.answer == nil:
		m.voter.vote = m.voter.vote.After(m.request)
		m.answer = new(m.voter.vote)
		s.network = append(s.network, m)
	case m.proposer.round == m.round && s.hear(m.proposer, m.voter, *m.answer):
		s.send(m.proposer)
	}
}

// follows reports whether the mirror's server takes a primary's writes.
func (s *simulation) follows(primary *simVoter) (*simVoter, bool) {
	mirror := s.find(primary.role.Mirror)
	return mirror, s.bug == noFence || mirror.role.Primary == primary.Voter && mirror.role.Mirror == mirror.Voter
}

// join brings a mirror in sync: the primary begins to wait for it, it gets the data, and only then do the roles say so.
func (s *simulation) join(v *simVoter) {
	if v.role != v.vote.Known || v.role.Primary != v.Voter || v.role.InSync {
		return
	}
	mirror := s.find(v.role.Mirror)
	mirror.vote = mirror.vote.After(Request{Known: v.role})
	s.assume(mirror)
	if _, follows := s.follows(v); !follows {
		return
	}
	v.paired = true
	if s.bug != inSyncBeforeFlush {
		mirror.writes = maps.Clone(v.writes)
	}
	wanted := v.role
	wanted.InSync = true
	s.begin(v, wanted)
}

func (s *simulation) write(v *simVoter) {
	if v.role.Primary != v.Voter {
		return
	}
	write := len(s.acknowledged)
	if v.paired {
		mirror, follows := s.follows(v)
		if !follows {
			return
		}
		mirror.writes[write] = true
	}
	if slices.ContainsFunc(s.acknowledged, func(earlier int) bool { return !v.writes[earlier] }) {
		s.violate("%s writes in epoch %d, and lacks an acknowledged write", v.ID, v.role.Epoch)
	}
	if v.role.Epoch < s.ackEpoch && s.chosen[s.ackEpoch].Primary != v.Voter {
		s.violate("%s writes after its successor has", v.ID)
	}
	v.writes[write] = true
	s.acknowledged = append(s.acknowledged, write)
	s.ackEpoch = max(s.ackEpoch, v.role.Epoch)
}

func (s *simulation) run() {
	for i := 0; i < 1000 && len(s.violations) == 0; i++ {
		s.step()
	}
}

func TestNoAcknowledgedWriteIsLostAndNoEpochHasTwoPrimaries(t *testing.T) {
	var epochs, takeovers, writes int
	seeds := Repetitions(300, 30_000)
	for seed := range uint64(seeds) {
		s := newSimulation(seed, noBug)
		s.run()
		if len(s.violations) > 0 {
			t.Fatalf("seed %d: %s", seed, strings.Join(s.violations, "; "))
		}
		epochs += len(s.chosen)
		takeovers += s.takeovers
		writes += len(s.acknowledged)
	}
	t.Logf("%d seeds: %d epochs, %d takeovers, %d writes", seeds, epochs, takeovers, writes)
	Equal(t, "the runs had takeovers and writes", takeovers > seeds && writes > seeds, true)
}

func TestTheSimulationFindsPlantedBugs(t *testing.T) {
	for _, planted := range []bug{forgetsPromises, forgetsAccepted, hidesAccepted, returnsEmpty, aloneBeforeVote, noFence, loneVoterAccepts, inSyncBeforeFlush} {
		t.Run(string(planted), func(t *testing.T) {
			for seed := range uint64(100_000) {
				s := newSimulation(seed, planted)
				s.run()
				if len(s.violations) > 0 {
					t.Logf("seed %d: %s", seed, s.violations[0])
					return
				}
			}
			t.Error("no seed finds it")
		})
	}
}
