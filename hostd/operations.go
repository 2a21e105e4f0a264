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
	// stateWithoutRun is the state in which the operation leaves a machine that has no run.
	stateWithoutRun machine.State
	// event is the type of its entry in the history, if that is not its name.
	event string
	// commitDelay puts off the final commit, which would compete for the CPU
	// with the very request that the operation was for.
	commitDelay time.Duration
}

// step is one repeatable action.
type step struct {
	name string
	// when, if set, decides whether the step is needed.
	when func(*machineActor) bool
	// during, if set, is entered before the step runs.
	during machine.State
	do     func(*machineActor) error
}

func (name operationName) definition() (op operation, known bool) {
	drain := func(during machine.State) step { return step{"drain", hasRun, during, (*machineActor).drain} }
	var (
		signal = step{"signal", hasRun, "", (*machineActor).signal}
		reap   = step{"reap", hasRun, "", (*machineActor).reap}
		resume = step{"resume", hasRun, machine.Starting, (*machineActor).resume}
		launch = step{"launch", needsRun, machine.Starting, (*machineActor).launch}
	)
	switch name {
	case opCreate:
		op = operation{stateWithoutRun: machine.Created, event: "launch", steps: []step{
			{"prepare", nil, "", (*machineActor).prepareFirstVersion},
			launch,
		}}
	case opStart:
		op = operation{steps: []step{resume, launch}}
	case opWake:
		op = operation{steps: []step{resume, launch}, event: "start", commitDelay: 25 * time.Millisecond}
	case opSuspend:
		op = operation{steps: []step{
			drain(machine.Suspending),
			{"suspend", nil, "", (*machineActor).suspend},
		}}
	case opStop:
		op = operation{stateWithoutRun: machine.Stopped, steps: []step{drain(machine.Stopping), signal, reap}}
	case opRestart:
		op = operation{steps: []step{drain(machine.Restarting), signal, reap, launch}}
	case opUpdate:
		op = operation{stateWithoutRun: machine.Stopped, steps: []step{
			{"prepare", nil, "", (*machineActor).prepareNextVersion}, // the old version serves meanwhile
			drain(machine.Replacing), signal, reap,
			{"switch", nil, machine.Replacing, (*machineActor).switchVersion},
			launch,
			{"prune", nil, "", (*machineActor).prune},
		}}
	case opExtend:
		op = operation{stateWithoutRun: machine.Stopped, steps: []step{
			drain(machine.Replacing), signal, reap,
			{"grow", nil, machine.Replacing, (*machineActor).growVolume},
			launch,
		}}
	case opDestroy:
		op = operation{stateWithoutRun: machine.Destroyed, steps: []step{
			drain(machine.Destroying), signal, reap,
			{"remove", nil, machine.Destroying, (*machineActor).removeFiles},
		}}
	case opExit:
		// It has happened already, and only has to be recorded.
	default:
		return op, false
	}
	return op, true
}

func hasRun(m *machineActor) bool   { return m.Live }
func needsRun(m *machineActor) bool { return !m.Live && m.Intent.Launch }
