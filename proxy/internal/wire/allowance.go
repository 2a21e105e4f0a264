package wire

import "sync/atomic"

// Allowance is the memory that connections share for keeping input.
type Allowance struct {
	left  atomic.Int64
	whole *Allowance // if this is a share
}

// NewAllowance returns an allowance of the given number of bytes.
func NewAllowance(bytes int64) *Allowance {
	a := &Allowance{}
	a.left.Store(bytes)
	return a
}

// Share returns an allowance that may take up to so many of a's bytes.
func (a *Allowance) Share(bytes int64) *Allowance {
	share := NewAllowance(bytes)
	share.whole = a
	return share
}

// Left returns how many bytes are not in use.
func (a *Allowance) Left() int64 { return a.left.Load() }

func (a *Allowance) take(n int) bool {
	fits := a.add(-n)
	if !fits {
		a.add(n)
	}
	return fits
}

// add reports whether nothing is overdrawn afterwards.
func (a *Allowance) add(n int) bool {
	fits := a.whole == nil || a.whole.add(n)
	return a.left.Add(int64(n)) >= 0 && fits
}
