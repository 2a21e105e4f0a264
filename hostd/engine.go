package hostd

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"rouse/hostd/internal/journal"
	"rouse/internal/model/machine"
)

// abortError ends an operation whose step has failed and cleaned up after
// itself. After any other error the operation stays in the log, and is retried.
type abortError struct{ error }

func abort(err error) error        { return abortError{err} }
func (a abortError) Unwrap() error { return a.error }

// runOperation records the intent and then carries it out. If the intent cannot be
// recorded, nothing has happened.
func (m *machineActor) runOperation(in intent) error {
	m.Intent = in
	if err := m.commit(); err != nil {
		m.Intent = intent{}
		m.host.metrics.operations.WithLabelValues(string(in.Operation), "error").Inc()
		return fmt.Errorf("%s machine %s: %w", in.Operation, m.spec.ID, err)
	}
	return m.runRemainingSteps()
}

// runRemainingSteps runs the steps that are left of the intent, recording each.
func (m *machineActor) runRemainingSteps() error {
	op, _ := m.Intent.Operation.definition()
	if m.Intent.Operation == opSuspend {
		m.allowSuspendCancel()
	}
	for s, more := m.nextStep(op); more; {
		if err := m.runStep(s); errors.As(err, &abortError{}) {
			return cmp.Or(m.finish(operation{event: op.event}, err), err)
		} else if err != nil {
			return m.stalled(err)
		}
		m.Intent.Done = s.name
		s, more = m.nextStep(op)
		if more { // the last step is recorded by finish
			if err := m.commit(); err != nil {
				return m.stalled(err)
			}
		}
	}
	return m.finish(op, nil)
}

func (m *machineActor) nextStep(op operation) (step, bool) {
	done := slices.IndexFunc(op.steps, func(s step) bool { return s.name == m.Intent.Done })
	for _, s := range op.steps[done+1:] {
		if m.State != machine.Destroyed && (s.when == nil || s.when(m)) {
			return s, true
		}
	}
	return step{}, false
}

func (m *machineActor) runStep(s step) error {
	point := string(m.Intent.Operation) + "/" + s.name
	if err := cmp.Or(m.host.ctx.Err(), m.host.fault("before "+point)); err != nil {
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

// finish records the end of the intent, which failure cut short if it is set.
func (m *machineActor) finish(op operation, failure error) error {
	if op.stateWithoutRun != "" && !hasRun(m) && m.State != machine.Destroyed {
		if err := m.setState(op.stateWithoutRun); err != nil {
			return m.stalled(err)
		}
	}
	in := m.Intent
	earlier := m.pendingEvents
	if m.State == machine.Destroyed {
		m.setFlag(&m.journaled, false)
		m.host.addTombstone(m)
		if err := m.host.commit(journal.Forget(m.spec.ID)); err != nil {
			return m.stalled(err)
		}
		m.host.remove(m)
	} else {
		m.addEventFor(in, op, failure)
		time.Sleep(op.commitDelay)
		m.Intent = intent{}
		if err := m.commit(); err != nil {
			m.Intent = in
			m.pendingEvents = earlier
			if failure != nil {
				m.Intent = intent{Operation: opExit} // nothing is left but to record it
			}
			return m.stalled(err)
		}
	}
	m.Intent = intent{}
	m.stalledTries = 0
	m.logFinished(in, failure)
	return nil
}

func (m *machineActor) addEventFor(in intent, op operation, failure error) {
	if in.Operation == opExit {
		return // endRun has added it
	}
	event := machine.Event{
		Type: cmp.Or(op.event, string(in.Operation)), Status: m.State, Source: in.Source, Timestamp: time.Now().UnixMilli(),
	}
	if failure != nil {
		event.Error = failure.Error()
	}
	m.pendingEvents = append(m.pendingEvents, event)
}

func (m *machineActor) logFinished(in intent, failure error) {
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
	m.host.metrics.operations.WithLabelValues(string(in.Operation), result).Inc()
}

// stalled fails the operation for its caller. The intent stays, and tend goes
// on with it.
func (m *machineActor) stalled(err error) error {
	m.stalledTries++
	m.host.metrics.operations.WithLabelValues(string(m.Intent.Operation), "stalled").Inc()
	return fmt.Errorf("%s machine %s is unfinished, and will be retried: %w", m.Intent.Operation, m.spec.ID, err)
}

func (m *machineActor) log() *slog.Logger {
	return m.host.opts.Logger.With("app", m.spec.App, "machine", m.spec.ID)
}
