package standby

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
)

const (
	none    = cluster.NotTried
	reached = cluster.Reached
	refused = cluster.Refused
	silent  = cluster.TimedOut
)

func TestWhenAStandbyTakesOver(t *testing.T) {
	const now = time.Hour
	for name, c := range map[string]struct {
		observation
		mustRun, requested bool
		want               bool
	}{
		"a request, and both have lost it":      {observation{silent, silent, true, 0, true}, false, true, true},
		"a request, and no witness answers":     {observation{silent, none, true, 0, true}, false, true, true},
		"a request, and a witness reaches it":   {observation{silent, reached, false, 0, true}, true, true, false},
		"a request, and this host reaches it":   {observation{reached, silent, false, 0, true}, true, true, false},
		"a request, and no look was possible":   {observation{none, silent, false, 0, true}, true, true, false},
		"a request during a restart":            {observation{refused, refused, false, 4 * time.Second, true}, true, true, false},
		"a request, and the restart is overdue": {observation{refused, refused, false, 5 * time.Second, true}, false, true, true},
		"no request, and it must run":           {observation{silent, silent, false, 0, true}, true, false, true},
		"no request, and it may sleep":          {observation{silent, silent, false, 0, true}, false, false, false},
		"no request, and gossip has it alive":   {observation{silent, silent, true, 0, true}, true, false, false},
		"no request, and this host is cut off":  {observation{silent, none, false, 0, true}, true, false, false},
		"no witness, but its server refuses":    {observation{refused, none, false, 0, true}, true, false, true},
		"no witness, and a firewall may refuse": {observation{refused, none, false, 0, false}, true, false, false},
		"no request during a restart":           {observation{refused, refused, false, time.Minute, true}, true, false, false},
		"no request, and it never came back":    {observation{silent, silent, false, 2 * time.Minute, true}, true, false, true},
	} {
		primaries := []primary{{host: hostHistory{observation: c.observation, since: now, observedAt: now}, mustRun: c.mustRun}}
		Equal(t, name, decide(promotion{}, primaries, c.requested, now).promoted, c.want)
	}
	Equal(t, "a request, and the primary no longer exists", decide(promotion{}, nil, true, now).promoted, true)
	Equal(t, "no request, and none is known", decide(promotion{}, nil, false, now).promoted, false)
}

// simulation is a primary on node 0, a standby on node 1, and other nodes. It plays the
// probes, gossip and the watcher's loop around the real history and decision. The
// real watcher meets real faults in e2e.
type simulation struct {
	random *rand.Rand
	nodes  int
	down   []bool
	// rejects is set if lost packets are answered with a refusal.
	rejects bool
	cut     map[[2]int]bool // packets from the first to the second are lost
	// The standby's host has a clock of its own, with an offset and a rate.
	real, offset time.Duration
	rate         float64
	heardAt      time.Duration

	history    hostHistory
	promotion  promotion
	promotions int
}

func (w *simulation) passes(a, b int) bool {
	return !w.down[a] && !w.down[b] && !w.cut[[2]int{a, b}] && !w.cut[[2]int{b, a}]
}

// step takes one tick, and reports whether any node that answers the standby's host
// reaches the primary, and whether any answers it at all.
func (w *simulation) step(mustRun, requested bool) (reachable, connected bool) {
	const gossipDelay = 6 * time.Second
	w.real += tickInterval
	s := observation{direct: silent, twoNodes: w.nodes == 2}
	if w.passes(1, 0) {
		s.direct = reached
	} else if w.rejects {
		s.direct = refused
	}
	for witness := 2; witness < w.nodes; witness++ {
		if w.passes(1, witness) && s.witness != reached {
			s.witness = silent
			if w.passes(witness, 0) {
				s.witness = reached
			}
		}
	}
	if s.reached() {
		w.heardAt = w.real
	}
	s.alive = w.real-w.heardAt < gossipDelay
	now := w.offset + time.Duration(float64(w.real)*w.rate)
	w.history = w.history.with(s, now)
	before := w.promotion
	w.promotion = decide(before, []primary{{host: w.history, mustRun: mustRun}}, requested, now)
	if w.promotion.promoted && !before.promoted {
		w.promotions++
	}
	return s.reached(), s.direct == reached || s.witness != none || s.twoNodes && w.rejects
}

func newSimulation(seed uint64) *simulation {
	random := rand.New(rand.NewPCG(seed, 7))
	w := &simulation{random: random, nodes: 2 + random.IntN(4), cut: map[[2]int]bool{}}
	w.rejects = random.IntN(3) == 0
	w.down = make([]bool, w.nodes)
	w.offset = time.Duration(1+random.IntN(1e6)) * time.Second
	w.rate = 0.8 + 0.4*random.Float64()
	return w
}

func (w *simulation) injectFault() {
	a := w.random.IntN(w.nodes)
	b := w.random.IntN(w.nodes)
	switch w.random.IntN(60) {
	case 0:
		w.down[a] = a != 1 && !w.down[a]
	case 1, 2:
		w.cut[[2]int{a, b}] = a != b
	case 3:
		clear(w.cut)
	}
}

func TestSeededCrashesPartitionsAndSkew(t *testing.T) {
	promotions := 0
	for seed := range uint64(1000) {
		w := newSimulation(seed)
		mustRun := seed%2 == 0
		lostSince := time.Duration(0)
		fail := func(what string) { t.Fatalf("seed %d, at %s: %s", seed, w.real, what) }
		for range 1500 {
			w.injectFault()
			before := w.promotion.promoted
			requested := w.random.IntN(40) == 0
			reachable, connected := w.step(mustRun, requested)
			if reachable || !connected {
				lostSince = w.real
			}
			switch tookOver := w.promotion.promoted && !before; {
			case tookOver && reachable:
				fail("it took over from a primary that could be reached")
			case tookOver && !requested && (!connected || !mustRun):
				fail("it took over unasked, while cut off or for a machine that may sleep")
			case before && !w.promotion.promoted && !reachable:
				fail("it stepped back for a primary that is lost")
			case !w.promotion.promoted && !reachable && requested:
				fail("a request went unserved")
			case !w.promotion.promoted && mustRun && w.real-lostSince > 7*time.Second:
				fail("a machine that must run has not failed over")
			}
		}
		clear(w.cut)
		clear(w.down)
		for range 2 * maxDemotionDelay / tickInterval {
			w.step(mustRun, true)
		}
		promotions += w.promotions
		if w.promotion.promoted {
			fail("two copies remain after everything has healed")
		}
	}
	Equal(t, "the faults caused takeovers", promotions > 1000, true)
}

func TestAFlappingHostCausesFewTakeovers(t *testing.T) {
	for _, period := range []time.Duration{2 * time.Second, 10 * time.Second, time.Minute} {
		w := newSimulation(1)
		for w.real < time.Hour {
			w.down[0] = w.real%period < period/2
			w.step(true, true)
		}
		Equal(t, fmt.Sprintf("at most 6 of %d takeovers in an hour, flapping every %s", w.promotions, period), w.promotions <= 6, true)
	}
}
