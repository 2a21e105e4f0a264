package hostd

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"rouse/hostd/internal/journal"
	"rouse/internal/model/machine"
)

// An operation ends in one of three ways:
//
//   - It finishes: every step ran, and the journal says so.
//   - It aborts: a step failed, cleaned up, and returned an abortError. The failure goes into
//     the machine's events, and the operation is over.
//   - It stalls: a step or a commit failed in any other way. The caller gets the error, the intent
//     stays in the journal, and reconcile retries the remaining steps.
type abortError struct{ error }

func (a abortError) Unwrap() error { return a.error }

func abort(err error) error { return abortError{err} }

func isAborted(err error) bool {
	_, aborted := errors.AsType[abortError](err)
	return aborted
}

// runOperation commits the intent and then carries it out. If the intent cannot be
// committed, nothing has happened.
func (m *machineActor) runOperation(in intent) error {
	m.Intent = in
	if err := m.commit(); err != nil {
		m.Intent = intent{}
		m.host.metrics.countOperation(in.Operation, "error")
		return fmt.Errorf("%s machine %s: %w", in.Operation, m.spec.ID, err)
	}
	return m.runRemainingSteps()
}

// runRemainingSteps goes on with the intent, and commits the progress after each step.
func (m *machineActor) runRemainingSteps() error {
	op, _ := m.Intent.Operation.definition()
	if m.Intent.Operation == opSuspend {
		m.allowSuspendCancel()
	}
	s, more := m.nextStep(op)
	for more {
		err := m.runStep(s)
		if isAborted(err) {
			finishErr := m.finish(operation{event: op.event}, err) // the step has set the final state
			return cmp.Or(finishErr, err)
		}
		if err != nil {
			return m.markStalled(err)
		}
		m.Intent.Done = s.name
		s, more = m.nextStep(op)
		if more { // finish commits the last step
			if err := m.commit(); err != nil {
				return m.markStalled(err)
			}
		}
	}
	return m.finish(op, nil)
}

// nextStep returns the first step after Intent.Done that the machine needs.
func (m *machineActor) nextStep(op operation) (step, bool) {
	if m.State == machine.Destroyed {
		return step{}, false
	}
	done := slices.IndexFunc(op.steps, func(s step) bool { return s.name == m.Intent.Done })
	for _, s := range op.steps[done+1:] {
		if s.when == nil || s.when(m) {
			return s, true
		}
	}
	return step{}, false
}

func (m *machineActor) runStep(s step) error {
	if err := m.host.ctx.Err(); err != nil {
		return err
	}
	point := string(m.Intent.Operation) + "/" + s.name
	if err := m.host.fault("before " + point); err != nil {
		return err
	}
	if s.during != "" {
		if err := m.setState(s.during); err != nil {
			return err
		}
	}
	if err := s.do(m); err != nil {
		return err
	}
	return m.host.fault("after " + point)
}

// finish records the end of the intent. failure is set if the operation was aborted.
func (m *machineActor) finish(op operation, failure error) error {
	if op.stateWithoutRun != "" && !hasRun(m) && m.State != machine.Destroyed {
		m.keepStandbyWarm()
		if err := m.setState(op.stateWithoutRun); err != nil {
			return m.markStalled(err)
		}
	}
	in := m.Intent
	var err error
	if m.State == machine.Destroyed {
		err = m.commitDestroyed()
	} else {
		err = m.commitFinished(op, failure)
	}
	if err != nil {
		return m.markStalled(err)
	}
	m.Intent = intent{}
	m.stalledTries = 0
	m.reportFinished(in, failure)
	return nil
}

// commitDestroyed drops the machine from the journal, and then from the host.
func (m *machineActor) commitDestroyed() error {
	m.setLeaseFlag(&m.journaled, false)
	m.host.addTombstone(m)
	if err := m.host.commit(journal.Forget(m.spec.ID)); err != nil {
		return err
	}
	m.host.remove(m)
	return nil
}

// commitFinished commits the operation's event, and the progress without the intent. If the
// commit fails, the machine keeps an intent, so that reconcile tries again.
func (m *machineActor) commitFinished(op operation, failure error) error {
	in := m.Intent
	earlierEvents := m.pendingEvents
	if in.Operation != opExit { // endRun has added the event of an exit
		m.pendingEvents = append(m.pendingEvents, m.eventsFor(op, failure)...)
	}
	time.Sleep(op.commitDelay)
	m.Intent = intent{}
	err := m.commit()
	if err != nil {
		m.pendingEvents = earlierEvents
		m.Intent = in
		if failure != nil {
			m.Intent = intent{Operation: opExit} // no step may run again: only the commit is left
		}
	}
	return err
}

// eventsFor returns the operation's event. A start event follows it if the operation has launched a
// run, since Fly's clients take that for the sign that a machine is up.
func (m *machineActor) eventsFor(op operation, failure error) []machine.Event {
	event := machine.Event{
		Type:      cmp.Or(op.event, string(m.Intent.Operation)),
		Status:    m.State,
		Source:    m.Intent.Source,
		Timestamp: time.Now().UnixMilli(),
	}
	if failure != nil {
		event.Error = failure.Error()
	}
	if failure != nil || !m.Intent.Launch || event.Type == string(opStart) {
		return []machine.Event{event}
	}
	start := event
	start.Type = string(opStart)
	return []machine.Event{event, start}
}

// reportFinished logs and counts an operation that has finished or was aborted.
func (m *machineActor) reportFinished(in intent, failure error) {
	result := "ok"
	log := m.log().With("operation", in.Operation, "source", in.Source, "state", m.State)
	switch {
	case failure != nil:
		result = "error"
		log.Warn("operation failed", "error", failure)
	case in.Operation == opExit && m.LastExit != nil:
		log.Info("machine exited", "exit", m.LastExit.String(), "failures", m.Failures)
	default:
		log.Info("operation finished")
	}
	m.host.metrics.countOperation(in.Operation, result)
}

// markStalled counts a try that did not finish the intent, and returns the error for the caller.
func (m *machineActor) markStalled(err error) error {
	m.stalledTries++
	m.host.metrics.countOperation(m.Intent.Operation, "stalled")
	return fmt.Errorf("%s machine %s is unfinished, and will be retried: %w", m.Intent.Operation, m.spec.ID, err)
}
