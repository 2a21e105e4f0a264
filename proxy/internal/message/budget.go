package message

import "sync/atomic"

// MemoryBudget is the memory that requests share for keeping their bodies. It is safe for concurrent use.
type MemoryBudget struct {
	size   int64
	left   atomic.Int64
	parent *MemoryBudget // set if this is a share of another
	// overdrafts is how far its shares have gone beyond their sizes.
	overdrafts atomic.Int64
}

// NewMemoryBudget returns a budget of the given number of bytes.
func NewMemoryBudget(bytes int64) *MemoryBudget {
	b := &MemoryBudget{size: bytes}
	b.left.Store(bytes)
	return b
}

// Share returns a budget that may take up to so many of b's bytes.
func (b *MemoryBudget) Share(bytes int64) *MemoryBudget {
	share := NewMemoryBudget(bytes)
	share.parent = b
	return share
}

// Used returns how many bytes are taken, with those by which shares are overdrawn.
func (b *MemoryBudget) Used() int64 { return b.size - b.left.Load() + b.overdrafts.Load() }

// Take takes n bytes, or reports that they are not there.
func (b *MemoryBudget) Take(n int) bool {
	fits := b.Charge(n)
	if !fits {
		b.Charge(-n)
	}
	return fits
}

// Charge takes n bytes even if they are not there, or gives them back if n is negative. It reports
// whether the budget is still within its size. A share's overdraft takes nothing from the other shares.
func (b *MemoryBudget) Charge(n int) bool {
	left := b.left.Add(int64(-n))
	if b.parent == nil {
		return left >= 0
	}
	within := max(left+int64(n), 0) - max(left, 0)
	if within != int64(n) {
		b.parent.overdrafts.Add(int64(n) - within)
	}
	return b.parent.Charge(int(within)) && left >= 0
}

// HalfFreeAfter reports whether half of the budget would be left after n more bytes. Memory that
// only makes a transfer faster must leave that much for what needs it.
func (b *MemoryBudget) HalfFreeAfter(n int) bool {
	return b.left.Load()-int64(n) >= b.size/2 && (b.parent == nil || b.parent.HalfFreeAfter(n))
}
