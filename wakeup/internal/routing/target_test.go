package routing

import (
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

func TestAResumeIsNotTakenForABoot(t *testing.T) {
	const boot, resume = 5 * time.Second, 200 * ms
	expected := func(condition machine.Condition, autostop machine.Autostop, others ...machine.Condition) time.Duration {
		spec := &machine.Spec{Config: machine.Config{Services: []machine.Service{{Autostop: autostop}}}}
		host := target{wakeTime: unhealthyWakeTime}
		for _, c := range append(others, condition) {
			c.Timings = machine.Timings{Boot: machine.Duration(boot), Resume: machine.Duration(resume)}
			host.add(&cluster.Listing{Spec: spec, Condition: c, HeardAt: time.Unix(0, 0)})
		}
		if !host.readyBy.IsZero() {
			return host.readyBy.Sub(time.Unix(0, 0))
		}
		return host.expectedWake()
	}
	ready := machine.Condition{State: machine.Started, Ready: true}
	Equal(t, "resuming", expected(machine.Condition{State: machine.Starting}, machine.AutostopSuspend), resume)
	Equal(t, "booting", expected(machine.Condition{State: machine.Starting, Booting: true}, machine.AutostopSuspend), boot)
	Equal(t, "if it has just been suspended", expected(ready, machine.AutostopSuspend), resume)
	Equal(t, "beside a stopped one", expected(ready, machine.AutostopSuspend, machine.Condition{State: machine.Stopped}), boot)
	Equal(t, "if it has just been stopped", expected(ready, machine.AutostopStop), boot)
}
