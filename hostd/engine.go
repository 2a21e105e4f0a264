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

// abandoned ends an operation whose step has failed and cleaned up after
// itself. After any other error the operation stays in the log, and is retried.
type abandoned struct{ error }

func abandon(err error) error     { return abandoned{err} }
func (a abandoned) Unwrap() error { return a.error }

// perform records the intent and then carries it out. If the intent cannot be
// recorded, nothing has happened.
func (m *managed) perform(in intent) error {
	m.Intent = in
	if err := m.commit(); err != nil {
		m.Intent = intent{}
		m.host.metrics.operations.WithLabelValues(string(in.Operation), "error").Inc()
		return fmt.Errorf("%s machine %s: %w", in.Operation, m.spec.ID, err)
	}
	return m.proceed()
}

// proceed runs the steps that are left of the intent, recording each.
func (m *managed) proceed() error {
	op, _ := m.Intent.Operation.definition()
	if m.Intent.Operation == opSuspend {
		m.allowCancel()
	}
	for s, more := m.nextStep(op); more; {
		if err := m.runStep(s); errors.As(err, &abandoned{}) {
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

func (m *managed) nextStep(op operation) (step, bool) {
	done := slices.IndexFunc(op.steps, func(s step) bool { return s.name == m.Intent.Done })
	for _, s := range op.steps[done+1:] {
		if m.State != machine.Destroyed && (s.when == nil || s.when(m)) {
			return s, true
		}
	}
	return step{}, false
}

func (m *managed) runStep(s step) error {
	point := string(m.Intent.Operation) + "/" + s.name
	if err := cmp.Or(m.host.ctx.Err(), m.host.fault("before "+point)); err != nil {
		return err
	}
	if s.during != "" {
		if err := m.become(s.during); err != nil {
			return err
		}
	}
	if err := s.do(m); err != nil {
		return err
	}
	return m.host.fault("after " + point)
}

// finish records the end of the intent, which failure cut short if it is set.
func (m *managed) finish(op operation, failure error) error {
	if op.rest != "" && !hasRun(m) && m.State != machine.Destroyed {
		if err := m.become(op.rest); err != nil {
			return m.stalled(err)
		}
	}
	in := m.Intent
	earlier := m.unlogged
	if m.State == machine.Destroyed {
		m.setFlag(&m.logged, false)
		m.host.bury(m)
		if err := m.host.write(journal.Forget(m.spec.ID)); err != nil {
			return m.stalled(err)
		}
		m.host.remove(m)
	} else {
		m.addEventFor(in, op, failure)
		time.Sleep(op.recordAfter)
		m.Intent = intent{}
		if err := m.commit(); err != nil {
			m.Intent = in
			m.unlogged = earlier
			if failure != nil {
				m.Intent = intent{Operation: opExit} // nothing is left but to record it
			}
			return m.stalled(err)
		}
	}
	m.Intent = intent{}
	m.stalls = 0
	m.logFinished(in, failure)
	return nil
}

func (m *managed) addEventFor(in intent, op operation, failure error) {
	if in.Operation == opExit {
		return // endRun has added it
	}
	event := machine.Event{
		Type: cmp.Or(op.event, string(in.Operation)), Status: m.State, Source: in.Source, Timestamp: time.Now().UnixMilli(),
	}
	if failure != nil {
		event.Error = failure.Error()
	}
	m.unlogged = append(m.unlogged, event)
}

func (m *managed) logFinished(in intent, failure error) {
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
func (m *managed) stalled(err error) error {
	m.stalls++
	m.host.metrics.operations.WithLabelValues(string(m.Intent.Operation), "stalled").Inc()
	return fmt.Errorf("%s machine %s is unfinished, and will be retried: %w", m.Intent.Operation, m.spec.ID, err)
}

func (m *managed) log() *slog.Logger {
	return m.host.opts.Logger.With("app", m.spec.App, "machine", m.spec.ID)
}
