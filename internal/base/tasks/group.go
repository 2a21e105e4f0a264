// Package tasks gives goroutines an owner, and has the small waits that they share.
package tasks

import (
	"context"
	"sync"
)

// Group owns goroutines, and is safe for concurrent use.
type Group struct {
	ctx     context.Context
	cancel  context.CancelFunc
	closing sync.RWMutex // orders additions to running against Cancel
	running sync.WaitGroup
}

// NewGroup returns a Group, which needs Close, and a context that ends with it.
func NewGroup() (*Group, context.Context) {
	g := &Group{}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g, g.ctx
}

// Context returns the context that ends with the group.
func (g *Group) Context() context.Context { return g.ctx }

// Enter has Close wait until the caller's Leave. It reports false once the group is closing.
func (g *Group) Enter() bool {
	g.closing.RLock()
	defer g.closing.RUnlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.running.Add(1)
	return true
}

// Leave follows an Enter that succeeded.
func (g *Group) Leave() { g.running.Done() }

// Go runs task in a goroutine that Close waits for, unless the group is closing.
func (g *Group) Go(task func()) {
	if g.Enter() {
		go func() {
			defer g.Leave()
			task()
		}()
	}
}

// Cancel ends the context, and lets nothing more begin.
func (g *Group) Cancel() {
	g.closing.Lock()
	defer g.closing.Unlock()
	g.cancel()
}

// Close cancels, and waits for all that has begun.
func (g *Group) Close() {
	g.Cancel()
	g.running.Wait()
}
