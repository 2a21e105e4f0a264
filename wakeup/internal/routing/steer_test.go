package routing

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"rouse/wakeup/internal/admission"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

func TestASteeredSearchAsksOnlyWhereItMay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRoute(t, machine.Wake{}, machine.Started, machine.Started, machine.Stopped, machine.Started)
		for want, steer := range map[string]Steer{
			"h3": {Regions: []string{"r1"}}, "h2": {Want: admission.Want{Only: "h2"}}, "h1": {Want: admission.Want{Not: "h0"}}, "": {Regions: []string{"r9"}},
		} {
			asked, err := runSteeredSearch(t, r, steer, admission.NoBudget, func(step Step) error {
				Equal(t, "what the gate is asked for", step.Ticket.Want, steer.Want)
				return nil
			})
			Equal(t, "the hosts", strings.Join(asked, " "), want)
			if want == "" {
				ErrorContains(t, err, "no machine where the request was steered to")
			}
		}
		// A refusal of one machine says nothing of the host's others.
		_, _ = runSteeredSearch(t, r, Steer{Want: admission.Want{Only: "h0"}}, admission.NoBudget, func(Step) error { return admission.NoMachine("app") })
		asked, _ := runSearch(t, r, admission.NoBudget, func(Step) error { return nil })
		Equal(t, "the next request's host", strings.Join(asked, " "), "h0")

		began := time.Now()
		_, err := runSteeredSearch(t, r, Steer{Regions: []string{"r1"}, Preferred: true}, admission.NoBudget, func(Step) error { return admission.Unreachable("app") })
		ErrorContains(t, err, "cannot be reached")
		if time.Since(began) > 200*ms {
			t.Errorf("a preferred region that is down held the request for %s", time.Since(began))
		}
	})
}
