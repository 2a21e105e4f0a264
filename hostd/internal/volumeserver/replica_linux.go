package volumeserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"syscall"
	"time"

	"rouse/internal/base/tasks"
)

// replica is a disk with its role: what a machine reads and writes, and what a link begins or ends at.
// It is safe for concurrent use. Its locks are taken in this order: assuming, writing or beating, mu.
type replica struct {
	disk  *disk
	tasks *tasks.Group
	// needed gets a token when beats may be due.
	needed    chan struct{}
	startedAt time.Time

	// assuming is held while the role or a link changes.
	assuming sync.Mutex
	// writing makes a write to the disk and its frame one step, so that both copies get writes in one
	// order. It guards regions, which is nil without another copy.
	writing sync.Mutex
	regions *regionMap
	// beating orders beats and releases.
	beating sync.Mutex

	mu sync.Mutex // guards the rest, and the fields of link that say so
	// state is as clients were last told. Fields that follow from others are set by refreshLocked.
	state State
	// changed is closed at any update, and announced when state has changed.
	changed, announced chan struct{}
	told               State
	dirtyRegions       int
	link               *link
	follower           *follower
	// leaseUntil is the end of a primary's lease, which no beat from before releasedAt renews.
	leaseUntil, releasedAt time.Time
	// granting is the connection on which a mirror grants leases, the last of which ends at grantedUntil.
	granting     *frameConn
	grantedUntil time.Time
	// waiters counts the flushes and wakes that wait for the mirror, and stalledBeats the beats since one got through.
	waiters, stalledBeats int
}

// newReplica returns a replica, which the caller closes before the disk.
func newReplica(d *disk) *replica {
	r := &replica{disk: d, needed: make(chan struct{}, 1), startedAt: time.Now(), announced: make(chan struct{})}
	if !HasRegions(d.file.Name()) {
		r.state.Duty = Single
	}
	r.told = r.state
	var ctx context.Context
	r.tasks, ctx = tasks.NewGroup()
	r.tasks.Go(func() { r.beatWhileNeeded(ctx) })
	return r
}

func (r *replica) close() {
	r.unlink()
	r.tasks.Close()
	if r.regions != nil {
		r.regions.file.Close()
	}
}

// update makes a change, and tells whoever waits.
func (r *replica) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	r.refreshLocked()
}

func (r *replica) refreshLocked() {
	s := &r.state
	paired := s.Duty == Paired
	s.Linked = r.link != nil
	s.CaughtUp = s.Linked && r.link.compared
	s.BehindBytes = min(int64(r.dirtyRegions)*regionSize, r.disk.bytes)
	if s.Linked {
		s.BehindBytes = min(int64(r.link.regionsLeft)*regionSize, r.disk.bytes)
	}
	silent := !s.Linked || r.link.missedBeats >= starvedBeats
	s.Starved = paired && r.needsMirrorLocked() && (silent || r.stalledBeats >= slowBeats)
	s.Paused = paired && s.Active && !r.hasLeaseLocked()
	if r.changed != nil {
		close(r.changed)
		r.changed = nil
	}
	if *s != r.told {
		r.told = *s
		close(r.announced)
		r.announced = make(chan struct{})
	}
}

// watch returns the state, and a channel that is closed when that changes.
func (r *replica) watch() (State, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state, r.announced
}

func (r *replica) current() State {
	state, _ := r.watch()
	return state
}

// usableLocked fails unless a machine may use the disk.
func (r *replica) usableLocked() error {
	switch {
	case r.state.CutOff != "":
		return errors.New(r.state.CutOff)
	case !r.state.Duty.isPrimary():
		return errors.New("this copy of the volume is not its primary")
	}
	return nil
}

// admit is usableLocked for one read or write. It also returns the link, which may be nil.
func (r *replica) admit() (*link, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.link, r.usableLocked()
}

func (r *replica) cutOffLocked(cause string) {
	if r.state.Mounted {
		r.state.CutOff = cmp.Or(r.state.CutOff, cause)
	}
}

// fail records an error of the disk, if err is one, and returns it. The other copy then gets nothing more from this one.
func (r *replica) fail(err error) error {
	if err == nil {
		return nil
	}
	r.update(func() {
		if r.state.Duty == Single {
			return
		}
		r.state.Failure = cmp.Or(r.state.Failure, err.Error())
		r.dropLinkLocked(r.link, err)
		if r.state.Duty == Paired {
			r.cutOffLocked("its host's disk has failed: " + err.Error())
		}
	})
	return err
}

func (r *replica) readAt(buffer []byte, offset int64) (int, error) {
	if _, err := r.admit(); err != nil {
		return 0, err
	}
	n, err := r.disk.file.ReadAt(buffer, offset)
	if errors.Is(err, io.EOF) {
		return n, nil
	}
	return n, r.fail(err)
}

// writeAt is a machine's write.
func (r *replica) writeAt(data []byte, offset int64) error {
	if !r.disk.holds(offset, len(data)) {
		return syscall.ENOSPC
	}
	r.writing.Lock()
	defer r.writing.Unlock()
	link, err := r.admit()
	if err != nil || len(data) == 0 {
		return err
	}
	if r.regions != nil {
		grew, err := r.regions.mark(offset, len(data))
		if err != nil {
			return r.fail(err)
		}
		if grew {
			r.noteRegions()
		}
	}
	if err := r.disk.writeAt(data, offset); err != nil {
		return r.fail(err)
	}
	if link != nil {
		r.send(link, frame{frameWrite, uint64(offset), data})
	}
	return nil
}

// noteRegions follows a change to the map, with writing held.
func (r *replica) noteRegions() {
	r.update(func() {
		r.dirtyRegions = 0
		r.state.Torn = false
		if r.regions != nil {
			r.dirtyRegions = r.regions.count
			r.state.Torn = r.regions.Torn
		}
	})
}

// assume gives the replica a role, unless it has a later one. When it returns, no write of an earlier partner can follow.
func (r *replica) assume(role Role) error {
	r.assuming.Lock()
	defer r.assuming.Unlock()
	old := r.current()
	if !role.replaces(old.Role) {
		return nil
	}
	keepsLink := role.Partner == old.Partner && role.Era == old.Era && (role.Duty == old.Duty || old.Duty == Alone && role.Duty == Paired)
	if !keepsLink {
		r.unlinkWhileAssuming()
	}
	r.writing.Lock()
	defer r.writing.Unlock()
	if err := r.arrangeRegions(role); err != nil {
		return fmt.Errorf("the map of what the other copy lacks: %w", err)
	}
	r.update(func() {
		if role.Duty == Mirror {
			r.cutOffLocked("another copy of its volume has taken over")
			r.state.Active = false
		}
		if old.Duty == "" && (role.Duty == Mirror || role.Duty == Alone) { // an earlier process may have granted a lease
			r.grantedUntil = r.startedAt.Add(leaseTime + leaseMargin)
		}
		r.state.Role = role
	})
	r.noteRegions()
	tasks.Signal(r.needed)
	return nil
}

// arrangeRegions opens, renews or removes the map for a role.
func (r *replica) arrangeRegions(role Role) error {
	path := r.disk.file.Name()
	needsMap := role.Duty != Single || HasRegions(path)
	if needsMap && r.regions == nil {
		if err := r.fail(r.disk.dropCache()); err != nil {
			return err
		}
	}
	if needsMap && (r.regions == nil || r.regions.Era != role.Era) {
		opened, err := openRegions(path+RegionsSuffix, r.disk.bytes, role.Era)
		if err != nil {
			return err
		}
		r.replaceRegions(opened)
	}
	if role.Duty != Single || r.regions == nil {
		return nil
	}
	if err := r.regions.remove(); err != nil {
		return err
	}
	r.replaceRegions(nil)
	return nil
}

func (r *replica) replaceRegions(next *regionMap) {
	if r.regions != nil {
		r.regions.file.Close()
	}
	r.regions = next
}

// unlink ends every connection to the other copy.
func (r *replica) unlink() {
	r.assuming.Lock()
	defer r.assuming.Unlock()
	r.unlinkWhileAssuming()
}

func (r *replica) unlinkWhileAssuming() {
	r.update(func() {
		r.dropLinkLocked(r.link, errors.New("the copies' roles have changed"))
		r.replaceGrantingLocked(nil)
	})
	r.endFollower()
}

// beginMount fails for a mirrored copy unless a Wake has found it fit to be used.
func (r *replica) beginMount() (err error) {
	r.update(func() {
		if err = r.usableLocked(); err == nil && r.state.Duty != Single && !r.state.Active {
			err = errors.New("the volume's copies have not agreed that this one may be used")
		}
		r.state.Mounted = err == nil
	})
	return err
}

func (r *replica) endMount() {
	r.update(func() {
		r.state.Mounted = false
		r.state.CutOff = ""
	})
}
