package volumeserver

// This file is both sides of the lease under which a paired primary's machine runs.

import (
	"context"
	"errors"
	"fmt"
	"time"

	"rouse/internal/base/tasks"
)

func (r *replica) hasLeaseLocked() bool { return time.Now().Before(r.leaseUntil) }

// needsMirrorLocked is false for a volume at rest, which sends no beats.
func (r *replica) needsMirrorLocked() bool {
	return (r.state.Duty == Alone || r.state.Duty == Paired) && (r.state.Active || r.waiters > 0)
}

func (r *replica) beatWhileNeeded(ctx context.Context) {
	timer := time.NewTimer(beatInterval)
	defer timer.Stop()
	for {
		var due <-chan time.Time
		if r.beat() {
			timer.Reset(beatInterval)
			due = timer.C
		}
		select {
		case <-due:
			r.update(r.countBeatLocked)
		case <-r.needed:
		case <-ctx.Done():
			return
		}
	}
}

// beat sends a beat if the mirror is needed, and reports whether it is.
func (r *replica) beat() (needed bool) {
	r.beating.Lock()
	defer r.beating.Unlock()
	r.mu.Lock()
	l := r.link
	needed = r.needsMirrorLocked()
	if needed && l != nil {
		l.unanswered = true
	}
	f := frame{kind: frameBeat, number: uint64(time.Since(r.startedAt))}
	if r.state.Active {
		f.payload = []byte{1}
	}
	r.mu.Unlock()
	if needed && l != nil {
		_ = l.beats.send(f) // receiveEchoes meets the failure too
	}
	return needed
}

// countBeatLocked marks the end of a beat's interval.
func (r *replica) countBeatLocked() {
	if l := r.link; l != nil && l.unanswered {
		l.missedBeats++
		if l.missedBeats >= deadBeats {
			r.dropLinkLocked(l, errors.New("it has stopped answering"))
		}
	}
	r.stalledBeats++
	if r.state.Duty != Paired || r.waiters == 0 && !r.state.Paused {
		r.stalledBeats = 0
	}
	if r.stalledBeats >= cutOffBeats {
		r.cutOffLocked(fmt.Sprintf("its volume has had neither its mirror nor a majority for %s", cutOffBeats*beatInterval))
	}
}

func (r *replica) receiveEchoes(l *link) error {
	for {
		f, err := l.beats.receive()
		if err != nil {
			return err
		}
		// A lease counts from the beat's departure, which is before the mirror began to count.
		sentAt := r.startedAt.Add(time.Duration(f.number))
		r.update(func() {
			l.unanswered = false
			l.missedBeats = 0
			if r.link == l && sentAt.After(r.releasedAt) {
				r.leaseUntil = sentAt.Add(leaseTime)
			}
		})
	}
}

// wake returns nil once this copy is certain to be the primary, no earlier one's machine can be running,
// and a mirror that is in sync has all that this copy has. With forMachine, the lease is then kept until rest.
func (r *replica) wake(ctx context.Context, forMachine bool) error {
	r.mu.Lock()
	err := r.usableLocked()
	if r.state.Torn {
		err = errors.New("this copy of the volume was only partly brought up to date")
	}
	predecessorGone := r.grantedUntil
	// After a crash the copies may differ in writes that no flush had covered, and a mount builds on what it finds.
	unconfirmed := r.state.Duty == Paired && (r.link == nil || r.link.flushed == 0)
	r.mu.Unlock()
	if err == nil && !tasks.Pause(ctx, time.Until(predecessorGone)) {
		err = ctx.Err()
	}
	if err == nil && unconfirmed {
		err = r.flush(ctx)
	}
	if err != nil {
		return err
	}
	err = r.awaitMirror(ctx, func() bool {
		leased := r.state.Duty != Paired || r.hasLeaseLocked()
		r.state.Active = r.state.Active || leased && forMachine
		return leased
	})
	r.update(func() {})
	tasks.Signal(r.needed)
	return err
}

// rest gives the lease up, since the machine is asleep. The mirror may then take over at once.
func (r *replica) rest() {
	r.beating.Lock()
	defer r.beating.Unlock()
	var l *link
	r.update(func() {
		l = r.link
		r.state.Active = false
		r.leaseUntil = time.Time{}
		r.releasedAt = time.Now()
	})
	if l != nil {
		_ = l.beats.send(frame{kind: frameRelease}) // without it the mirror waits for the lease's end
	}
}

// beginGranting makes conn the only connection on which a mirror grants leases.
func (r *replica) beginGranting(epoch uint64, conn *frameConn) (err error) {
	r.assuming.Lock()
	defer r.assuming.Unlock()
	r.update(func() {
		if err = r.state.takesLink(epoch); err == nil {
			r.replaceGrantingLocked(conn)
		}
	})
	return err
}

func (r *replica) replaceGrantingLocked(next *frameConn) {
	if r.granting != nil {
		r.granting.Close()
	}
	r.granting = next
	r.state.PrimarySilent = false
}

// grant echoes beats until the connection ends. It touches no disk.
func (r *replica) grant(conn *frameConn) {
	silence := time.AfterFunc(time.Hour, func() {
		r.update(func() { r.state.PrimarySilent = r.state.PrimarySilent || r.granting == conn })
	})
	silence.Stop()
	for {
		f, err := conn.receive()
		if err != nil {
			return
		}
		var current bool
		r.update(func() {
			current = r.granting == conn
			if !current {
				return
			}
			r.state.PrimarySilent = false
			r.grantedUntil = time.Time{}
			silence.Stop()
			if f.kind == frameBeat {
				r.grantedUntil = time.Now().Add(leaseTime + leaseMargin)
			}
			if f.kind == frameBeat && len(f.payload) > 0 {
				silence.Reset(starvedBeats * beatInterval)
			}
		})
		if !current || f.kind == frameBeat && conn.send(f) != nil {
			return
		}
	}
}
