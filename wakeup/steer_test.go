package wakeup

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

func TestASteeredSearchAsksOnlyWhereItMay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRoute(t, machine.Wake{}, machine.Started, machine.Started, machine.Stopped, machine.Started)
		for want, steer := range map[string]Steer{
			"h3": {Regions: []string{"r1"}}, "h2": {Want: Want{Only: "h2"}}, "h1": {Want: Want{Not: "h0"}}, "": {Regions: []string{"r9"}},
		} {
			asked, err := runSteeredSearch(t, r, steer, NoBudget, func(step Step) error {
				Equal(t, "what the gate is asked for", step.Ticket.Want, steer.Want)
				return nil
			})
			Equal(t, "the hosts", strings.Join(asked, " "), want)
			if want == "" {
				ErrorContains(t, err, "no machine where the request was steered to")
			}
		}
		// A refusal of one machine says nothing of the host's others.
		_, _ = runSteeredSearch(t, r, Steer{Want: Want{Only: "h0"}}, NoBudget, func(Step) error { return NoMachine("app") })
		asked, _ := runSearch(t, r, NoBudget, func(Step) error { return nil })
		Equal(t, "the next request's host", strings.Join(asked, " "), "h0")

		began := time.Now()
		_, err := runSteeredSearch(t, r, Steer{Regions: []string{"r1"}, Preferred: true}, NoBudget, func(Step) error { return Unreachable("app") })
		ErrorContains(t, err, "cannot be reached")
		if time.Since(began) > 200*ms {
			t.Errorf("a preferred region that is down held the request for %s", time.Since(began))
		}
	})
}
