package gate

import (
	"math"
	"sync/atomic"
	"time"
)

// A request's body earns time as it arrives, at minUploadRate. It is a trickle while its client has
// used that time up. maxUploadCredit is the longest pause that a real upload can earn,
// and maxUploadDebt the most that it has to make up for afterwards.
const (
	minUploadRate   = 500 // bytes a second
	maxUploadCredit = 10 * time.Second
	maxUploadDebt   = time.Second
)

// Upload follows the body of an admitted request. A trickle does not keep its machine from being
// evicted, and is then cut off. While the host has room, a trickle is left alone.
type Upload struct {
	slot *slot
	gate *Gate
	cut  func()
	// credit is how much longer the client may keep the machine waiting. The uploading goroutine owns it.
	credit time.Duration
	// trickleAt is when the credit runs out, as a time since uploadEpoch, while the client is waited for.
	trickleAt atomic.Int64
	exempt    atomic.Bool
}

var uploadEpoch = time.Now()

// OpenUpload follows the request's body until Close, which must come before the pass is given back.
// The gate calls cut, which must not block, if it evicts the machine.
func (p Pass) OpenUpload(cut func()) *Upload {
	u := &Upload{slot: p.slot, gate: p.gate, cut: cut, credit: minIdleToEvict}
	u.trickleAt.Store(math.MaxInt64)
	p.gate.mu.Lock()
	defer p.gate.mu.Unlock()
	if p.slot.uploads == nil {
		p.slot.uploads = map[*Upload]struct{}{}
	}
	if !p.passive {
		p.slot.uploads[u] = struct{}{}
	}
	return u
}

// Received counts bytes of the body.
func (u *Upload) Received(bytes int) {
	u.credit = min(u.credit+time.Duration(bytes)*time.Second/minUploadRate, maxUploadCredit)
}

// Await calls wait, which waits for the client. No other time counts against the upload, so an app that reads slowly makes no trickle.
func (u *Upload) Await(wait func() error) error {
	trickleAt := time.Since(uploadEpoch) + u.credit
	u.trickleAt.Store(int64(trickleAt))
	err := wait()
	u.trickleAt.Store(math.MaxInt64)
	u.credit = max(trickleAt-time.Since(uploadEpoch), -maxUploadDebt)
	return err
}

// SetExempt says whether the upload may be as slow as it likes for now.
func (u *Upload) SetExempt(exempt bool) { u.exempt.Store(exempt) }

// Close makes the upload an ordinary request again. It may be called more than once.
func (u *Upload) Close() {
	u.gate.mu.Lock()
	defer u.gate.mu.Unlock()
	delete(u.slot.uploads, u)
}

// trickles returns the machine's uploads that have used up their credit.
func (s *slot) trickles(now time.Time) (found []*Upload) {
	for u := range s.uploads {
		if int64(now.Sub(uploadEpoch)) >= u.trickleAt.Load() && !u.exempt.Load() {
			found = append(found, u)
		}
	}
	return found
}
