package volumeserver

// This file is a primary's side of a link: catching the mirror up, and flushes.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/model/delta"
)

// A region is cleaned after one to two sweepIntervals without a write. Its next write then costs a sync.
const sweepInterval = 30 * time.Second

// link is a primary's connections to its mirror. A link that has lost a frame is dropped for good.
type link struct {
	partner     string
	data, beats *frameConn
	// answers has the mirror's answer to a begin or a compare.
	answers chan frame
	ctx     context.Context
	cancel  context.CancelFunc

	// replica.mu guards the rest.
	regionsLeft int
	compared    bool
	// asked is the number of the last flush that was requested, and flushed of the highest that was answered.
	asked, flushed uint64
	// unanswered is set from a beat until any echo, and missedBeats counts the intervals that have ended meanwhile.
	unanswered  bool
	missedBeats int
}

// lead gives a primary a link, in place of any other.
func (r *replica) lead(epoch uint64, data, beats *frameConn) error {
	r.assuming.Lock()
	defer r.assuming.Unlock()
	state := r.current()
	if state.Epoch != epoch || state.Duty != Alone && state.Duty != Paired || state.Failure != "" || state.Torn {
		return fmt.Errorf("this copy has no mirror to send to in epoch %d", epoch)
	}
	r.unlinkWhileAssuming()
	begin := frame{kind: frameBegin}
	if state.Duty == Paired {
		begin.number = 1
	}
	if err := data.send(begin); err != nil {
		return err
	}
	l := &link{partner: state.Partner, data: data, beats: beats, answers: make(chan frame, 1)}
	l.ctx, l.cancel = context.WithCancel(context.Background())

	r.writing.Lock() // a write is either in this map, or sent
	defer r.writing.Unlock()
	dirty := slices.Clone(r.regions.dirty)
	r.update(func() {
		l.regionsLeft = r.dirtyRegions
		r.link = l
		r.state.LinkError = ""
	})
	r.tasks.Go(func() { r.dropLink(l, r.receiveAnswers(l)) })
	r.tasks.Go(func() { r.dropLink(l, r.receiveEchoes(l)) })
	r.tasks.Go(func() { r.dropLink(l, r.keepUp(l, dirty)) })
	tasks.Signal(r.needed)
	return nil
}

func (r *replica) dropLink(l *link, cause error) { r.update(func() { r.dropLinkLocked(l, cause) }) }

func (r *replica) dropLinkLocked(l *link, cause error) {
	if l == nil || l != r.link {
		return
	}
	r.link = nil
	r.state.LinkError = cause.Error()
	l.cancel()
	l.data.Close()
	l.beats.Close()
}

func (r *replica) send(l *link, f frame) {
	if err := l.data.send(f); err != nil {
		r.dropLink(l, err)
	}
}

func (r *replica) receiveAnswers(l *link) error {
	for {
		f, err := l.data.receive()
		switch {
		case err != nil:
			return err
		case f.kind == frameFailed:
			r.update(func() { r.state.FailedMirror = l.partner })
			return fmt.Errorf("its disk has failed: %s", f.payload)
		case f.kind == frameFlushed:
			r.update(func() { l.flushed = max(l.flushed, f.number) })
			continue
		}
		f.payload = slices.Clone(f.payload)
		select {
		case l.answers <- f:
		default:
			return errUnexpected(f)
		}
	}
}

// answer waits for the mirror's next answer, which must have the given kind, number and length.
func (l *link) answer(kind frameKind, number uint64, length int) ([]byte, error) {
	const answerTimeout = time.Minute // the mirror first syncs and reads
	select {
	case f := <-l.answers:
		if f.kind != kind || f.number != number || len(f.payload) != length {
			return nil, errUnexpected(f)
		}
		return f.payload, nil
	case <-l.ctx.Done():
		return nil, l.ctx.Err()
	case <-time.After(answerTimeout):
		return nil, errors.New("the mirror does not answer")
	}
}

// keepUp catches the mirror up, and then keeps the map of regions small for as long as the link lasts.
func (r *replica) keepUp(l *link, dirty []byte) error {
	if err := r.catchUp(l, dirty); err != nil {
		return err
	}
	for tasks.Pause(l.ctx, sweepInterval) {
		if err := r.sweep(l); err != nil {
			return err
		}
	}
	return l.ctx.Err()
}

// catchUp sends the chunks that differ, in the regions of either copy's map. The machine goes on writing.
//
// A mirror that is in sync stays usable meanwhile. It lacks only writes that no flush has covered,
// and no flush returns until this has ended, so it is always as a power cut could have left it.
func (r *replica) catchUp(l *link, dirty []byte) error {
	// What this copy got as a mirror is only in its partner's map, which that is about to clean.
	if err := r.disk.sync(); err != nil {
		return r.fail(err)
	}
	theirs, err := l.answer(frameRegions, uint64(r.disk.bytes), len(dirty))
	if err != nil {
		return err
	}
	var regions []int
	for region := range dirty {
		if dirty[region] != 0 || theirs[region] != 0 {
			regions = append(regions, region)
		}
	}
	buffer := make([]byte, delta.ChunkSize)
	for i, region := range regions {
		r.update(func() { l.regionsLeft = len(regions) - i })
		if err := r.sendRegion(l, region, buffer); err != nil {
			return err
		}
	}
	r.update(func() {
		l.regionsLeft = 0
		l.compared = true
	})
	return nil
}

// sendRegion needs no lock for its hashes: a write that races with them reaches the mirror in any case.
func (r *replica) sendRegion(l *link, region int, buffer []byte) error {
	hashes, err := r.disk.hashRegion(region, buffer)
	if err != nil {
		return r.fail(err)
	}
	r.send(l, frame{frameCompare, uint64(region), hashes})
	differ, err := l.answer(frameDiffer, uint64(region), len(hashes)/hashSize)
	for i := 0; i < len(differ) && err == nil; i++ {
		if differ[i] != 0 {
			err = r.sendChunk(l, region*chunksPerRegion+i, buffer)
		}
	}
	return err
}

func (r *replica) sendChunk(l *link, index int, buffer []byte) error {
	r.writing.Lock()
	defer r.writing.Unlock()
	if err := readChunk(r.disk.chunks, index, buffer); err != nil {
		return r.fail(err)
	}
	return l.data.send(frame{frameWrite, uint64(index) * delta.ChunkSize, buffer})
}

// sweep cleans the regions that both copies have on disk.
func (r *replica) sweep(l *link) error {
	r.mu.Lock()
	due := r.state.Duty == Paired && r.dirtyRegions > 0
	r.mu.Unlock()
	if !due {
		return nil
	}
	if err := r.flush(l.ctx); err != nil {
		return err
	}
	r.writing.Lock()
	defer r.writing.Unlock()
	if l.ctx.Err() != nil { // otherwise the primary is still paired, and the flush went through l
		return l.ctx.Err()
	}
	defer r.noteRegions()
	return r.fail(r.regions.sweep())
}

// flush returns nil once every write that has returned is on the disk of each copy that may be used.
func (r *replica) flush(ctx context.Context) error {
	l, number := r.askForFlush()
	if err := r.disk.sync(); err != nil {
		return r.fail(err)
	}
	for {
		var done bool
		err := r.awaitMirror(ctx, func() bool {
			done = r.state.Duty != Paired || l != nil && l.flushed >= number
			return done || r.state.CaughtUp && r.link != l
		})
		if err != nil || done {
			return err
		}
		l, number = r.askForFlush()
	}
}

// askForFlush returns nil unless the primary is paired, and its mirror has been sent all that it lacked.
//
// Numbers may be sent out of order. Each is taken after its writes were sent, so a higher one covers those too.
func (r *replica) askForFlush() (l *link, number uint64) {
	r.mu.Lock()
	if r.state.Duty == Paired && r.state.CaughtUp {
		l = r.link
		l.asked++
		number = l.asked
	}
	r.mu.Unlock()
	if l != nil {
		r.send(l, frame{kind: frameFlush, number: number})
	}
	return l, number
}

// awaitMirror waits until holds, which it calls with mu held. It fails as soon as the disk must not be used.
func (r *replica) awaitMirror(ctx context.Context, holds func() bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.usableLocked(); err != nil || holds() {
		return err
	}
	if !r.needsMirrorLocked() {
		tasks.Signal(r.needed)
	}
	r.waiters++
	r.refreshLocked()
	defer r.refreshLocked()
	defer func() { r.waiters-- }()
	for r.usableLocked() == nil && !holds() {
		if ctx.Err() != nil {
			return errors.New("its mirror does not answer")
		}
		if r.changed == nil {
			r.changed = make(chan struct{})
		}
		changed := r.changed
		r.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		r.mu.Lock()
	}
	r.stalledBeats = 0
	return r.usableLocked()
}
