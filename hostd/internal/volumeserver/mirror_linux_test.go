package volumeserver

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
)

const mirroredBytes = 3 * regionSize

// side is one copy of a mirrored volume.
type side struct {
	*replica
	t       *testing.T
	name    string
	path    string
	serving sync.WaitGroup
}

func newSide(t *testing.T, name string) *side {
	s := &side{t: t, name: name, path: filepath.Join(t.TempDir(), name)}
	Check(t, os.WriteFile(s.path, nil, 0o600))
	Check(t, os.Truncate(s.path, mirroredBytes))
	s.replica = newReplica(open(t, s.path))
	t.Cleanup(s.end)
	return s
}

func (s *side) end() {
	s.close()
	s.serving.Wait()
	s.disk.close()
}

// restart keeps only what is in the copy's files.
func (s *side) restart() {
	s.end()
	s.replica = newReplica(open(s.t, s.path))
}

func (s *side) become(duty Duty, epoch uint64, partner *side) {
	s.t.Helper()
	Check(s.t, s.assume(Role{Epoch: epoch, Duty: duty, Partner: partner.name}))
}

func socketPair(t *testing.T) (a, b *frameConn) {
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	Check(t, err)
	a, err = newFrameConn(ends[0])
	Check(t, err)
	b, err = newFrameConn(ends[1])
	Check(t, err)
	t.Cleanup(func() {
		a.Close()
		b.Close()
	})
	return a, b
}

// linkTo does what both nodes do. Unless grants is set, the mirror never reads a beat.
func (s *side) linkTo(mirror *side, epoch uint64, grants bool) {
	data, theirData := socketPair(s.t)
	beats, theirBeats := socketPair(s.t)
	follower := mirror.replica
	if f, err := follower.beginFollowing(epoch, theirData); err == nil {
		mirror.serving.Go(func() {
			defer theirData.Close()
			f.run()
		})
	}
	if grants && follower.beginGranting(epoch, theirBeats) == nil {
		mirror.serving.Go(func() { follower.grant(theirBeats) })
	}
	Check(s.t, s.lead(epoch, data, beats))
}

func (s *side) await(what string, holds func(State) bool) {
	s.t.Helper()
	Eventually(s.t, s.name+" "+what, func() bool { return holds(s.current()) })
}

// join makes s the primary in an epoch, and brings the mirror in sync.
func (s *side) join(mirror *side, epoch uint64) {
	s.t.Helper()
	s.become(Alone, epoch, mirror)
	mirror.become(Mirror, epoch, s)
	s.linkTo(mirror, epoch, true)
	s.await("has caught its mirror up", func(state State) bool { return state.CaughtUp })
	s.become(Paired, epoch, mirror)
	Check(s.t, s.wake(s.t.Context(), false))
}

func (s *side) mount() {
	s.t.Helper()
	Check(s.t, s.wake(s.t.Context(), true))
	Check(s.t, s.beginMount())
}

func (s *side) digest() string {
	digest, err := Digest(s.path, s.t.Context().Err)
	Check(s.t, err)
	return digest
}

func wantAlike(t *testing.T, when string, a, b *side) {
	t.Helper()
	Equal(t, "one copy beside the other, "+when, a.digest(), b.digest())
}

func newPair(t *testing.T) (primary, mirror *side) {
	t.Parallel()
	primary = newSide(t, "first")
	mirror = newSide(t, "second")
	Check(t, primary.writeAt([]byte("from before"), regionSize+5))
	primary.join(mirror, 1)
	primary.mount()
	return primary, mirror
}

// flushInBackground returns once the flush waits for the mirror.
func (s *side) flushInBackground() <-chan error {
	flushed := make(chan error, 1)
	go func() { flushed <- s.flush(context.Background()) }()
	Eventually(s.t, "the flush waits", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.waiters > 0
	})
	return flushed
}

func TestAPairedFlushWaitsForTheMirrorOrForALaterEpoch(t *testing.T) {
	primary, mirror := newPair(t)
	wantAlike(t, "at first", primary, mirror)
	mirror.unlink()
	primary.await("is starved", func(s State) bool { return s.Starved })
	Check(t, primary.writeAt([]byte("while apart"), 0))
	flushed := primary.flushInBackground()
	primary.become(Alone, 1, mirror) // a late order
	Equal(t, "the duty after a late order", primary.current().Duty, Paired)
	primary.linkTo(mirror, 1, true)
	Check(t, <-flushed)
	wantAlike(t, "after a new link", primary, mirror)
	Equal(t, "a mirror that stayed in sync is torn", mirror.current().Torn, false)

	mirror.unlink()
	flushed = primary.flushInBackground()
	primary.become(Alone, 2, mirror)
	Check(t, <-flushed)
}

func TestAPromotedMirrorTakesNothingFromItsOldPrimary(t *testing.T) {
	primary, mirror := newPair(t)
	mirror.become(Alone, 2, primary)
	before := mirror.digest()
	primary.linkTo(mirror, 1, true)
	Check(t, primary.writeAt([]byte("too late"), 0))
	flushed := primary.flushInBackground()
	Check(t, mirror.wake(t.Context(), true))
	primary.mu.Lock()
	Equal(t, "the old primary has a lease once the new one may run", primary.hasLeaseLocked(), false)
	primary.mu.Unlock()
	primary.await("is paused", func(s State) bool { return s.Paused })

	primary.become(Mirror, 2, mirror)
	ErrorContains(t, <-flushed, "has taken over")
	ErrorContains(t, primary.writeAt([]byte("x"), 0), "has taken over")
	Equal(t, "the new primary", mirror.digest(), before)
	primary.endMount()
	mirror.join(primary, 2)
	wantAlike(t, "once the old primary is the mirror", primary, mirror)
}

func TestFramesThatWereHeldBackNeverFollowALaterLink(t *testing.T) {
	primary, mirror := newPair(t)
	late, theirs := socketPair(t)
	heldBack, err := mirror.beginFollowing(1, theirs)
	Check(t, err)
	mirror.serving.Go(heldBack.run)
	primary.linkTo(mirror, 1, true)
	Check(t, primary.writeAt([]byte("new"), 0))
	Check(t, primary.flush(t.Context()))
	ErrorContains(t, late.send(frame{kind: frameBegin}), "broken pipe")
	wantAlike(t, "afterwards", primary, mirror)
}

func TestASuccessorThatRestartsStillWaitsOutTheLease(t *testing.T) {
	primary, mirror := newPair(t)
	mirror.restart()
	mirror.become(Alone, 2, primary)
	Check(t, mirror.wake(t.Context(), true))
	primary.mu.Lock()
	defer primary.mu.Unlock()
	Equal(t, "the old primary has a lease", primary.hasLeaseLocked(), false)
}

func TestAMirrorNoticesThatAnAwakePrimaryHasGone(t *testing.T) {
	primary, mirror := newPair(t)
	awakeAt := time.Now()
	Eventually(t, "the mirror has had a beat from the machine that is awake", func() bool {
		primary.mu.Lock()
		defer primary.mu.Unlock()
		return primary.leaseUntil.After(awakeAt.Add(leaseTime))
	})
	primary.restart()
	mirror.await("finds its primary silent", func(s State) bool { return s.PrimarySilent })
	mirror.become(Alone, 2, primary)
	Equal(t, "it does so as the primary", mirror.current().PrimarySilent, false)
}

func TestAVolumeAtRestNeedsNoBeatAndItsWakeDoes(t *testing.T) {
	primary, mirror := newPair(t)
	primary.endMount()
	primary.rest()
	primary.linkTo(mirror, 1, false)
	Check(t, primary.flush(t.Context()))
	ErrorContains(t, primary.beginMount(), "have not agreed")
	ctx, cancel := context.WithTimeout(t.Context(), 2*beatInterval)
	defer cancel()
	ErrorContains(t, primary.wake(ctx, true), "does not answer")
	state := primary.current()
	Equal(t, "it is paused or starved at rest", state.Paused || state.Starved, false)
}

func TestAMirrorIsTornUntilItIsInSyncEvenAcrossARestart(t *testing.T) {
	primary, mirror := newPair(t)
	primary.become(Alone, 2, mirror)
	mirror.become(Mirror, 2, primary)
	Equal(t, "a mirror that is only behind is torn", mirror.current().Torn, false)
	primary.linkTo(mirror, 2, true)
	primary.await("has caught its mirror up", func(s State) bool { return s.CaughtUp })
	mirror.restart()
	mirror.become(Alone, 3, primary)
	ErrorContains(t, mirror.wake(t.Context(), true), "only partly")
}

func TestAFailedDiskSendsAndTakesNothingMore(t *testing.T) {
	// A file that is open for reading fails each write, as a full or broken disk does.
	breakDisk := func(s *side) {
		readOnly, err := syscall.Open(s.path, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
		Check(s.t, err)
		defer syscall.Close(readOnly)
		Check(s.t, syscall.Dup3(readOnly, int(s.disk.file.Fd()), syscall.O_CLOEXEC))
	}
	t.Run("the primary's", func(t *testing.T) {
		primary, mirror := newPair(t)
		breakDisk(primary)
		ErrorContains(t, primary.writeAt([]byte("fails"), 0), "bad file descriptor")
		ErrorContains(t, primary.flush(t.Context()), "disk has failed")
		data, beats := socketPair(t)
		ErrorContains(t, primary.lead(1, data, beats), "no mirror to send to")
		wantAlike(t, "after the write that failed", primary, mirror)
	})
	t.Run("the mirror's", func(t *testing.T) {
		primary, mirror := newPair(t)
		breakDisk(mirror)
		Check(t, primary.writeAt([]byte("kept"), 0))
		flushed := primary.flushInBackground()
		primary.await("is starved", func(s State) bool { return s.Starved && !s.Linked })
		Contains(t, mirror.current().Failure, "bad file descriptor")
		primary.become(Alone, 2, mirror)
		Check(t, <-flushed)
	})
}

func TestTheMapsBoundWhatIsCompared(t *testing.T) {
	primary, mirror := newPair(t)
	for range 2 {
		Check(t, primary.writeAt([]byte("hot"), 2*regionSize))
		Check(t, primary.sweep(primary.link))
	}
	primary.restart()
	primary.become(Alone, 2, mirror)
	Equal(t, "what the mirror may lack", primary.current().BehindBytes, regionSize)
	Check(t, primary.assume(Role{Epoch: 3, Duty: Alone, Era: 1}))
	Equal(t, "and after a forced promotion", primary.current().BehindBytes, mirroredBytes)
}

// Writes go on while links break, servers restart, and the copies change places.
func TestTheCopiesEndAlikeWhateverCameBetween(t *testing.T) {
	primary, mirror := newPair(t)
	random := rand.New(rand.NewPCG(1, 2))
	write := func(s *replica, seed uint64) {
		random := rand.New(rand.NewPCG(seed, 0))
		for range 5 {
			data := bytes.Repeat([]byte{byte(random.Uint32())}, 1+random.IntN(8192))
			if err := s.writeAt(data, random.Int64N(mirroredBytes/regionSize)*regionSize+random.Int64N(4096)); err != nil {
				t.Error(err)
			}
		}
	}
	for epoch := range uint64(Repetitions(6, 200)) {
		for range random.IntN(3) {
			Check(t, primary.sweep(primary.link))
		}
		mirror.unlink()
		write(primary.replica, random.Uint64())
		if random.IntN(2) == 0 {
			primary.restart()
		}
		if random.IntN(2) == 0 {
			primary, mirror = mirror, primary
		}
		primary.become(Alone, epoch+2, mirror)
		primary.update(func() { primary.grantedUntil = time.Time{} })
		var writing sync.WaitGroup
		seed := random.Uint64()
		writing.Go(func() { write(primary.replica, seed) })
		mirror.endMount()
		primary.join(mirror, epoch+2)
		writing.Wait()
		mirror.endMount()
		Check(t, primary.flush(t.Context()))
		wantAlike(t, fmt.Sprint("in round ", epoch), primary, mirror)
	}
}
