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

// follower applies one link's frames, in order.
type follower struct {
	*replica
	conn *frameConn
	// done is closed once the follower will touch neither the disk nor the map again.
	done chan struct{}
	// asked is the highest flush that has arrived, and flushDue gets a token with each.
	asked    atomic.Uint64
	flushDue chan struct{}
	unsynced bool
	buffer   []byte
}

// takesLink is the fence: it fails unless the server is a mirror in just that epoch.
func (s *State) takesLink(epoch uint64) error {
	if s.Duty != Mirror || s.Epoch != epoch || s.Failure != "" {
		return fmt.Errorf("this copy is not a mirror in epoch %d", epoch)
	}
	return nil
}

// follow returns when the link has ended.
func (r *replica) follow(epoch uint64, conn *frameConn) {
	_ = conn.SetReadDeadline(time.Now().Add(sendTimeout)) // if this fails, so does the read
	begin, err := conn.receive()
	if err != nil || begin.kind != frameBegin || conn.SetReadDeadline(time.Time{}) != nil {
		return
	}
	f := &follower{replica: r, conn: conn, done: make(chan struct{}), flushDue: make(chan struct{}, 1)}
	if !r.beginFollowing(epoch, f) {
		return
	}
	defer close(f.done)
	var flushing sync.WaitGroup
	defer flushing.Wait()
	defer close(f.flushDue)
	flushing.Go(f.flushWhenAsked)

	for err = f.sendRegions(begin.number == 1); err == nil; {
		err = f.applyNext()
	}
}

func (r *replica) beginFollowing(epoch uint64, f *follower) bool {
	r.assuming.Lock()
	defer r.assuming.Unlock()
	if state := r.current(); state.takesLink(epoch) != nil {
		return false
	}
	r.endFollower()
	r.update(func() { r.follower = f })
	return true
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
		f.unsynced = true
		return f.check(f.disk.writeAt(next.payload, int64(next.number)))
	case next.kind == frameCompare && next.number < uint64(regionsIn(f.disk.bytes)):
		return f.compare(next)
	case next.kind == frameFlush:
		f.asked.Store(max(f.asked.Load(), next.number))
		tasks.Signal(f.flushDue)
		return nil
	}
	return errUnexpected(next)
}

// compare first syncs what the region before has brought, so that the machine's first flush has little to wait for.
func (f *follower) compare(theirs frame) error {
	if f.unsynced {
		f.unsynced = false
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
	settled := false
	for range f.flushDue {
		number := f.asked.Load()
		if f.check(f.disk.sync()) != nil {
			return
		}
		if !settled && f.withRegions((*regionMap).settle) != nil {
			return
		}
		settled = true
		if f.conn.send(frame{kind: frameFlushed, number: number}) != nil {
			return
		}
	}
}
