package register

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

// trio is three nodes, each with one voter of its own name.
type trio struct {
	roles  machine.Roles
	stores map[string]*Store
	down   map[string]bool
}

func newTrio(t *testing.T) *trio {
	named := func(name string) machine.Voter { return machine.Voter{Node: name, ID: name} }
	c := &trio{stores: map[string]*Store{}, down: map[string]bool{}}
	c.roles = machine.Roles{Epoch: 1, Primary: named("a"), Mirror: named("b"), Witness: named("c"), InSync: true}
	for _, v := range c.roles.Voters() {
		c.open(t, v.Node, t.TempDir())
		Check(t, c.stores[v.Node].Enrol(v.ID, "app", "series", c.roles))
	}
	return c
}

func (c *trio) open(t *testing.T, node, dir string) {
	s, err := Open(dir, func(err error) { t.Log(err) })
	Check(t, err)
	c.stores[node] = s
}

func (c *trio) propose(t *testing.T, self machine.Voter, wanted machine.Roles) (machine.Roles, error) {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	return c.stores[self.Node].Propose(ctx, self, c.roles, wanted, func(_ context.Context, v machine.Voter, r Request) (Vote, error) {
		if c.down[v.Node] {
			return Vote{}, machine.ErrUnreachable
		}
		return c.stores[v.Node].Answer(v.ID, r)
	})
}

func (c *trio) alone() machine.Roles {
	alone := c.roles
	alone.InSync = false
	return alone
}

func TestOfTwoProposersAtOnceBothLearnTheSame(t *testing.T) {
	for range Repetitions(5, 200) {
		c := newTrio(t)
		var atPrimary machine.Roles
		var primaryErr error
		var proposing sync.WaitGroup
		proposing.Go(func() { atPrimary, primaryErr = c.propose(t, c.roles.Primary, c.alone()) })
		atMirror, err := c.propose(t, c.roles.Mirror, c.roles.Promoted())
		proposing.Wait()
		Check(t, errors.Join(err, primaryErr))
		Equal(t, "what the mirror has learnt", atMirror, atPrimary)
		Equal(t, "its epoch", atMirror.Epoch, 2)
	}
}

func TestAChoiceOutlastsARestartOfTheOnlyVoterThatBothReach(t *testing.T) {
	c := newTrio(t)
	c.down["b"] = true
	chosen, err := c.propose(t, c.roles.Primary, c.alone())
	Check(t, err)
	c.open(t, "c", c.stores["c"].dir)
	c.down = map[string]bool{"a": true}
	learnt, err := c.propose(t, c.roles.Mirror, c.roles.Promoted())
	Check(t, err)
	Equal(t, "what the mirror learns", learnt, chosen)
}

func TestAVoterThatHasLostItsFileHasNoVote(t *testing.T) {
	c := newTrio(t)
	dir := c.stores["c"].dir
	Check(t, os.WriteFile(filepath.Join(dir, "c.vote"), []byte(`{"version":1,"kno`), 0o600))
	c.open(t, "c", dir)
	c.down["a"] = true
	known, err := c.propose(t, c.roles.Mirror, c.roles.Promoted())
	ErrorContains(t, err, "no majority", "a or c")
	Equal(t, "the roles", known, c.roles)
}
