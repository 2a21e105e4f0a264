package hostd

import (
	"time"

	"rouse/internal/model/machine"
)

// operationName is stored in the journal, as are the names of steps, so neither may change.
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
	opRemount operationName = "remount"
	opMove    operationName = "move"
	opExit    operationName = "exit"
)

// operation is the definition of an operation. The engine runs its steps in order.
type operation struct {
	steps []step
	// stateWithoutRun is the state in which the operation leaves a machine that has no run.
	stateWithoutRun machine.State
	// event is the type of the event that records the operation, if that is not the operation's name.
	event string
	// commitDelay delays the final commit, which would compete for the CPU
	// with the very request that the operation was for.
	commitDelay time.Duration
}

// step is one action. A crash can repeat a step, so each must be safe to repeat.
type step struct {
	name string
	// when, if set, decides whether the step is needed.
	when func(*machineActor) bool
	// during, if set, is the state that the machine enters before the step runs.
	during machine.State
	do     func(*machineActor) error
}

// definition reports false for an operation that only a later version of Rouse knows.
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
	case opRemount:
		op = operation{stateWithoutRun: machine.Stopped, steps: []step{
			drain(machine.Replacing), signal, reap,
			{"unmount", nil, machine.Replacing, (*machineActor).unmountVolume},
			launch,
		}}
	case opMove:
		op = operation{stateWithoutRun: machine.Stopped, steps: []step{
			drain(machine.Replacing), signal, reap,
			{"hand-over", nil, machine.Replacing, (*machineActor).handOverVolume},
			{"remove", hasMoved, machine.Destroying, (*machineActor).removeMoved},
			{"launch", needsRunAfterMove, machine.Starting, (*machineActor).launch},
		}}
	case opDestroy:
		op = operation{stateWithoutRun: machine.Destroyed, steps: []step{
			drain(machine.Destroying), signal, reap,
			{"remove", nil, machine.Destroying, (*machineActor).removeFiles},
		}}
	case opExit:
		// The exit has happened already, and only has to be committed.
	default:
		return op, false
	}
	return op, true
}

func hasRun(m *machineActor) bool   { return m.Live }
func needsRun(m *machineActor) bool { return !m.Live && m.Intent.Launch }
