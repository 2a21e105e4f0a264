package volumeserver

// This file is a mirror's side of a link.

import (
	"bytes"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/model/delta"
)

// maxUnsynced is how much a mirror writes before it syncs unasked, so that no flush finds a backlog.
const maxUnsynced = 32 << 20

// follower applies one link's frames, in order.
type follower struct {
	*replica
	conn *frameConn
	// done is closed once the follower will touch neither the disk nor the map again.
	done chan struct{}
	// asked is the highest flush that has arrived, and flushDue gets a token with each.
	asked    atomic.Uint64
	flushDue chan struct{}
	// unsynced counts the bytes that were written since a sync was last due.
	unsynced int
	buffer   []byte
}

// takesLink is the fence: it fails unless the server is a mirror in just that epoch.
func (s *State) takesLink(epoch uint64) error {
	if s.Duty != Mirror || s.Epoch != epoch || s.Failure != "" {
		return fmt.Errorf("this copy is not a mirror in epoch %d", epoch)
	}
	return nil
}

// beginFollowing ends any earlier link, and returns a follower, which the caller runs. It precedes the reply
// on which the primary begins to send, so frames that the network has held back never follow those of a later link.
func (r *replica) beginFollowing(epoch uint64, conn *frameConn) (*follower, error) {
	r.assuming.Lock()
	defer r.assuming.Unlock()
	state := r.current()
	if err := state.takesLink(epoch); err != nil {
		return nil, err
	}
	r.endFollower()
	f := &follower{replica: r, conn: conn, done: make(chan struct{}), flushDue: make(chan struct{}, 1)}
	r.update(func() { r.follower = f })
	return f, nil
}

// run returns when the link has ended.
func (f *follower) run() {
	defer close(f.done)
	_ = f.conn.SetReadDeadline(time.Now().Add(sendTimeout)) // if this fails, so does the read
	begin, err := f.conn.receive()
	if err != nil || begin.kind != frameBegin || f.conn.SetReadDeadline(time.Time{}) != nil {
		return
	}
	var flushing sync.WaitGroup
	defer flushing.Wait()
	defer close(f.flushDue)
	flushing.Go(f.flushWhenAsked)

	for err = f.sendRegions(begin.number == 1); err == nil; {
		err = f.applyNext()
	}
}

// endFollower is called with assuming held.
func (r *replica) endFollower() {
	var f *follower
	r.update(func() { f, r.follower = r.follower, nil })
	if f != nil {
		f.conn.Close()
		<-f.done
	}
}

// check ends the link if err is set, which is an error of this copy's disk.
func (f *follower) check(err error) error {
	if f.fail(err) != nil {
		_ = f.conn.send(frame{kind: frameFailed, payload: []byte(err.Error())}) // it only explains the close
		f.conn.Close()
	}
	return err
}

// withRegions calls use with the map, which a follower always has.
func (f *follower) withRegions(use func(*regionMap) error) error {
	f.writing.Lock()
	defer f.writing.Unlock()
	defer f.noteRegions()
	return f.check(use(f.regions))
}

// sendRegions first marks the copy as torn, unless the primary is paired. One that is alone
// acknowledges flushes meanwhile, so what it sends keeps no order that a crash would respect.
func (f *follower) sendRegions(paired bool) error {
	var dirty []byte
	err := f.withRegions(func(m *regionMap) error {
		dirty = slices.Clone(m.dirty)
		if paired {
			return nil
		}
		return m.tear()
	})
	if err != nil {
		return err
	}
	return f.conn.send(frame{frameRegions, uint64(f.disk.bytes), dirty})
}

func (f *follower) applyNext() error {
	next, err := f.conn.receive()
	switch {
	case err != nil:
		return err
	case next.kind == frameWrite && f.disk.holds(int64(next.number), len(next.payload)):
		f.unsynced += len(next.payload)
		if f.unsynced > maxUnsynced {
			f.unsynced = 0
			tasks.Signal(f.flushDue)
		}
		return f.check(f.disk.writeAt(next.payload, int64(next.number)))
	case next.kind == frameCompare && next.number < uint64(regionsIn(f.disk.bytes)):
		return f.compare(next)
	case next.kind == frameFlush:
		f.unsynced = 0
		f.asked.Store(max(f.asked.Load(), next.number))
		tasks.Signal(f.flushDue)
		return nil
	}
	return errUnexpected(next)
}

// compare first syncs what the region before has brought, so that the machine's first flush has little to wait for.
func (f *follower) compare(theirs frame) error {
	if f.unsynced > 0 {
		f.unsynced = 0
		if err := f.check(f.disk.sync()); err != nil {
			return err
		}
	}
	if f.buffer == nil {
		f.buffer = make([]byte, delta.ChunkSize)
	}
	ours, err := f.disk.hashRegion(int(theirs.number), f.buffer)
	if f.check(err) != nil {
		return err
	}
	if len(ours) != len(theirs.payload) {
		return errUnexpected(theirs)
	}
	differ := make([]byte, len(ours)/hashSize)
	for i := range differ {
		if !bytes.Equal(ours[i*hashSize:][:hashSize], theirs.payload[i*hashSize:][:hashSize]) {
			differ[i] = 1
		}
	}
	return f.conn.send(frame{frameDiffer, theirs.number, differ})
}

// flushWhenAsked answers with one sync all the flushes that have arrived, while later writes are applied.
func (f *follower) flushWhenAsked() {
	var answered uint64
	for range f.flushDue {
		number := f.asked.Load()
		if f.check(f.disk.sync()) != nil {
			return
		}
		if number == answered {
			continue
		}
		if answered == 0 && f.withRegions((*regionMap).settle) != nil {
			return
		}
		answered = number
		if f.conn.send(frame{kind: frameFlushed, number: number}) != nil {
			return
		}
	}
}
