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
	expected := func(condition machine.Condition, autostop machine.Autostop) time.Duration {
		condition.Timings = machine.Timings{Boot: machine.Duration(boot), Resume: machine.Duration(resume)}
		spec := &machine.Spec{Config: machine.Config{Services: []machine.Service{{Autostop: autostop}}}}
		host := target{wakeTime: unhealthyWakeTime}
		host.add(&cluster.Listing{Spec: spec, Condition: condition, HeardAt: time.Unix(0, 0)})
		if !host.readyBy.IsZero() {
			return host.readyBy.Sub(time.Unix(0, 0))
		}
		return host.wakeTime
	}
	ready := machine.Condition{State: machine.Started, Ready: true}
	Equal(t, "resuming", expected(machine.Condition{State: machine.Starting}, machine.AutostopSuspend), resume)
	Equal(t, "booting", expected(machine.Condition{State: machine.Starting, Booting: true}, machine.AutostopSuspend), boot)
	Equal(t, "if it has just been suspended", expected(ready, machine.AutostopSuspend), resume)
	Equal(t, "if it has just been stopped", expected(ready, machine.AutostopStop), boot)
}
