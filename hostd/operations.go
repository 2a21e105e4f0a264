package hostd

import (
	"time"

	"rouse/internal/model/machine"
)

// operationName and the steps' names are stored in the log, so they never change.
type operationName string

const (
	opCreate  operationName = "create"
	opStart   operationName = "start"
	opWake    operationName = "wake"
	opSuspend operationName = "suspend"
	opStop    operationName = "stop"
	opRestart operationName = "restart"
	opUpdate  operationName = "update"
	opDestroy operationName = "destroy"
	opExtend  operationName = "extend"
	opExit    operationName = "exit"
)

type operation struct {
	steps []step
	// rest is the state in which the operation leaves a machine that has no run.
	rest machine.State
	// event is the type of its entry in the history, if that is not its name.
	event string
	// recordAfter puts off the final commit, which would compete for the CPU
	// with the very request that the operation was for.
	recordAfter time.Duration
}

// step is one repeatable action.
type step struct {
	name string
	// when, if set, decides whether the step is needed.
	when func(*managed) bool
	// during, if set, is entered before the step runs.
	during machine.State
	do     func(*managed) error
}

func (name operationName) definition() (op operation, known bool) {
	drain := func(during machine.State) step { return step{"drain", hasRun, during, (*managed).drain} }
	var (
		signal = step{"signal", hasRun, "", (*managed).signal}
		reap   = step{"reap", hasRun, "", (*managed).reap}
		resume = step{"resume", hasRun, machine.Starting, (*managed).resume}
		launch = step{"launch", needsRun, machine.Starting, (*managed).launch}
	)
	switch name {
	case opCreate:
		op = operation{rest: machine.Created, event: "launch", steps: []step{
			{"prepare", nil, "", (*managed).prepareFirst},
			launch,
		}}
	case opStart:
		op = operation{steps: []step{resume, launch}}
	case opWake:
		op = operation{steps: []step{resume, launch}, event: "start", recordAfter: 25 * time.Millisecond}
	case opSuspend:
		op = operation{steps: []step{
			drain(machine.Suspending),
			{"suspend", nil, "", (*managed).suspend},
		}}
	case opStop:
		op = operation{rest: machine.Stopped, steps: []step{drain(machine.Stopping), signal, reap}}
	case opRestart:
		op = operation{steps: []step{drain(machine.Restarting), signal, reap, launch}}
	case opUpdate:
		op = operation{rest: machine.Stopped, steps: []step{
			{"prepare", nil, "", (*managed).prepareNext}, // the old version serves meanwhile
			drain(machine.Replacing), signal, reap,
			{"switch", nil, machine.Replacing, (*managed).switchVersion},
			launch,
			{"prune", nil, "", (*managed).prune},
		}}
	case opExtend:
		op = operation{rest: machine.Stopped, steps: []step{
			drain(machine.Replacing), signal, reap,
			{"grow", nil, machine.Replacing, (*managed).growVolume},
			launch,
		}}
	case opDestroy:
		op = operation{rest: machine.Destroyed, steps: []step{
			drain(machine.Destroying), signal, reap,
			{"remove", nil, machine.Destroying, (*managed).removeFiles},
		}}
	case opExit:
		// It has happened already, and only has to be recorded.
	default:
		return op, false
	}
	return op, true
}

func hasRun(m *managed) bool   { return m.Live }
func needsRun(m *managed) bool { return !m.Live && m.Intent.Launch }
