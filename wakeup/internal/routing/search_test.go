package routing

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"rouse/wakeup/internal/admission"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// fakeCluster refuses every call. The real one is in e2e.
type fakeCluster struct{}

func (fakeCluster) Wake(context.Context, string, BackgroundWake) (*admission.Refusal, error) {
	return nil, machine.ErrUnreachable
}
func (fakeCluster) Grow(context.Context, string, string, int) error { return machine.ErrNoRoom }

// newRoute is an edge's route to a machine on each of some hosts, in these states.
func newRoute(t *testing.T, wake machine.Wake, states ...machine.State) *Route {
	router := NewRouter(RouterOptions{
		Name: "edge", Region: "r0", OnRoute: func(string, *Route) {}, OnPeer: func(*Peer) {},
		Cluster: fakeCluster{}, Logger: slog.New(slog.DiscardHandler),
	})
	t.Cleanup(router.Close)
	var peers []cluster.Member
	var machines []cluster.Listing
	for i, state := range states {
		node := cluster.Node{Name: fmt.Sprint("h", i), Region: fmt.Sprint("r", i/2), Host: true}
		peers = append(peers, cluster.Member{Node: node, Alive: true, RoundTrip: time.Duration(1+i/2*50) * ms})
		spec := &machine.Spec{ID: node.Name, App: "app", Region: node.Region, Config: machine.Config{Services: []machine.Service{{}}, Wake: wake}}
		condition := machine.Condition{State: state, Ready: state == machine.Started}
		if state == machine.Suspended {
			condition.Timings.Resume = machine.Duration(time.Duration(1+5*i) * ms)
		}
		machines = append(machines, cluster.Listing{Spec: spec, Host: node.Name, Condition: condition})
	}
	router.SetPeers(peers)
	router.SetMachines("app", machines)
	return router.Route("app")
}

// runSearch plays a search against gates that answer, and returns the hosts asked.
func runSearch(t *testing.T, r *Route, budget time.Duration, answer func(Step) error) (asked []string, err error) {
	return runSteeredSearch(t, r, Steer{}, budget, answer)
}

func runSteeredSearch(t *testing.T, r *Route, steer Steer, budget time.Duration, answer func(Step) error) (asked []string, err error) {
	search := r.Begin(admission.Ticket{Arrived: time.Now(), Budget: budget}, steer)
	defer search.End()
	for range 2000 {
		step, err := search.Next()
		if err != nil {
			return asked, err
		}
		if step.Peer == nil {
			err = search.Wait(t.Context())
		} else {
			asked = append(asked, step.Peer.Name)
			time.Sleep(time.Duration(step.Peer.roundTrip.Load()))
			err = answer(step)
		}
		if !search.Continue(err) {
			return asked, err
		}
	}
	t.Fatalf("the search does not end: %v", asked)
	return nil, nil
}

type countingCluster struct {
	fakeCluster
	wakes atomic.Int32
}

func (c *countingCluster) Wake(context.Context, string, BackgroundWake) (*admission.Refusal, error) {
	c.wakes.Add(1)
	return nil, nil
}

func TestEveryStartOfAnAppWakesThoseThatWakeWithIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRoute(t, machine.Wake{}, machine.Stopped)
		cluster := new(countingCluster)
		r.router.opts.Cluster = cluster
		for range 2 {
			r.WakeFor("web")
			time.Sleep(backgroundWakeInterval / 2)
		}
		Equal(t, "wakes", cluster.wakes.Load(), 2)
	})
}

func TestARefusalCorrectsGossipForAMoment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRoute(t, machine.Wake{}, machine.Started, machine.Started)
		visit := func() string {
			asked, err := runSearch(t, r, admission.NoBudget, func(step Step) error {
				if step.Peer.Name == "h0" {
					return admission.NoMachine("app")
				}
				return nil
			})
			Check(t, err)
			return strings.Join(asked, " ")
		}
		Equal(t, "the first request", visit(), "h0 h1")
		Equal(t, "the second", visit(), "h1")
		time.Sleep(correctionTime)
		Equal(t, "a later one", visit(), "h0 h1")
	})
}

func TestAWakeOnTheOnlyHostIsOneQuestion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, believed := range []machine.State{machine.Started, machine.Stopped} {
			asked, err := runSearch(t, newRoute(t, machine.Wake{}, believed), admission.NoBudget, func(step Step) error {
				Equal(t, "the need", step.Ticket.Need, admission.NeedAny)
				return nil
			})
			Check(t, err)
			Equal(t, "questions", len(asked), 1)
		}
	})
}

func TestAnUnreachableHostIsTriedUntilTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		asked, err := runSearch(t, newRoute(t, machine.Wake{}, machine.Started), time.Second, func(Step) error { return admission.Unreachable("app") })
		ErrorContains(t, err, "cannot be reached")
		if took := time.Since(began); len(asked) < 10 || took < 900*ms || took > 1010*ms {
			t.Errorf("it was asked %d times in %s", len(asked), took)
		}
	})
}

func TestAWaitForABootLooksAtMachinesThatWereBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		asked, err := runSearch(t, newRoute(t, machine.Wake{}, machine.Started, machine.Stopped), admission.NoBudget, func(step Step) error {
			if step.Peer.Name == "h1" { // its boot hangs
				time.Sleep(time.Until(step.Ticket.Until))
				return &admission.Refusal{Code: admission.CodeAppNotReady, Standing: admission.Wakeable | admission.Booting | admission.Waitable}
			}
			if time.Since(began) < 200*ms {
				return &admission.Refusal{Code: admission.CodeAppBusy, Standing: admission.Waitable}
			}
			return nil
		})
		if took := time.Since(began); err != nil || took > 300*ms {
			t.Errorf("got %v after %s, from %v", err, took, asked)
		}
	})
}

func TestAWakeThatDoesNotBeginIsLeftForAFarOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		r := newRoute(t, machine.Wake{}, machine.Suspended, machine.Destroying, machine.Suspended)
		_, err := runSearch(t, r, admission.NoBudget, func(step Step) error {
			if step.Peer.Name == "h2" {
				return nil
			}
			time.Sleep(time.Until(step.Ticket.Until))
			return &admission.Refusal{Code: admission.CodeAppNotReady, Standing: admission.Wakeable | admission.Booting | admission.Waitable}
		})
		if took := time.Since(began); err != nil || took > 400*ms {
			t.Errorf("got %v after %s", err, took)
		}
	})
}

func TestRequestsOnTheirWayPlaceNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRoute(t, machine.Wake{MaxMachines: 3}, machine.Started)
		for range 50 { // far more than the soft limit, and the gate has refused none
			search := r.Begin(admission.Ticket{Arrived: time.Now(), Budget: admission.NoBudget}, Steer{})
			step, err := search.Next()
			Check(t, err)
			Equal(t, "the need", step.Ticket.Need, admission.NeedSpare)
		}
		Equal(t, "placements", len(r.placements), 0)
	})
}

func TestASilentHostCostsOneRequestItsDial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRoute(t, machine.Wake{Budget: machine.Duration(time.Second)}, machine.Started, machine.Started)
		for _, want := range []string{"h0 h1", "h1"} {
			began := time.Now()
			asked, err := runSearch(t, r, admission.NoBudget, func(step Step) error {
				if step.Peer.Name == "h0" {
					time.Sleep(step.DialLimit)
					return admission.Unreachable("app")
				}
				return nil
			})
			Check(t, err)
			Equal(t, "hosts", strings.Join(asked, " "), want)
			Equal(t, "within the budget", time.Since(began) < time.Second, true)
		}
	})
}

// Whatever gates answer, a search ends, close to its budget, and counts out.
func TestSeededSearchsEndWithinTheirBudget(t *testing.T) {
	for seed := range uint64(500) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 3))
			states := make([]machine.State, 1+random.IntN(4))
			for i := range states {
				states[i] = []machine.State{machine.Started, machine.Stopped, machine.Starting, machine.Stopping}[random.IntN(4)]
			}
			r := newRoute(t, machine.Wake{MaxMachines: 1 + random.IntN(3), Regions: []string{"r0", "r1"}}, states...)
			began := time.Now()
			budget := time.Duration(random.IntN(3000)) * ms
			_, err := runSearch(t, r, budget, func(step Step) error {
				if random.IntN(8) == 0 {
					return admission.Unreachable("app")
				}
				if step.Ticket.Need == admission.NeedAny || step.Ticket.Need == admission.NeedWake && random.IntN(2) == 0 {
					time.Sleep(time.Until(step.Ticket.Until) + time.Duration(step.Peer.roundTrip.Load()))
				}
				return &admission.Refusal{Code: admission.CodeAppBusy, Standing: admission.Standing(random.IntN(128))}
			})
			// After the budget, each host can still be asked for a running machine.
			const lastQuestions = 3 * (1 + 1 + 51 + 51) * ms
			if took := time.Since(began); !errors.As(err, new(*admission.Refusal)) || took > budget+lastQuestions {
				t.Errorf("seed %d: got %v after %s, with a budget of %s", seed, err, took, budget)
			}
			for _, target := range r.plan.Load().targets {
				Equal(t, "requests counted at a host", target.inFlight.Load(), 0)
			}
		})
	}
}

func TestALostHostKeepsNoRequestFromAnotherForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRoute(t, machine.Wake{}, machine.Started, machine.Started)
		began := time.Now()
		r.router.peers["h0"].SetLost(true)
		asked, err := runSearch(t, r, admission.NoBudget, func(step Step) error {
			if step.Peer.Lost() {
				time.Sleep(step.DialLimit)
				return admission.Unreachable("app")
			}
			if time.Since(began) < 20*ms {
				return admission.NoMachine("app")
			}
			return nil
		})
		Check(t, err)
		if took := time.Since(began); !slices.Contains(asked, "h0") || took > 200*ms {
			t.Errorf("it took %s, through %v", took, asked)
		}
	})
}

func TestAFailedDialNeverEndsTheLossOfAHost(t *testing.T) {
	now := time.Now()
	host := &Peer{health: health{alive: true}}
	host.health.dialFailed(now)
	Equal(t, "down after a failed dial", host.health.down(now), true)
	Equal(t, "lost after a failed dial", host.Lost(), false)
	Equal(t, "down a moment later", host.health.down(now.Add(downTime)), false)

	host.SetLost(true)
	host.health.dialFailed(now)
	Equal(t, "down long after its loss", host.health.down(now.Add(time.Hour)), true)
	Equal(t, "lost", host.Lost(), true)
	host.SetLost(false)
	Equal(t, "down once it is reached", host.health.down(now), false)
}
