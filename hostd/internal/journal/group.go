package journal

import "sync"

// commitGroup lets the commits that arrive during a sync share the next sync.
// Unlike bbolt's Batch, it never makes a lone caller wait for others. A
// machine has at most one commit under way, which bounds the size of a batch.
type commitGroup struct {
	mu   sync.Mutex // guards next
	next *batch

	writing sync.Mutex // held while a batch is written; guards every batch's done and err
}

type batch struct {
	changes []Change
	done    bool
	err     error
}

// commit adds changes to the next batch. Whichever of the batch's callers gets to write first
// writes it for all, and all get the same error.
func (g *commitGroup) commit(changes []Change, write func([]Change) error) error {
	g.mu.Lock()
	if g.next == nil {
		g.next = &batch{}
	}
	mine := g.next
	mine.changes = append(mine.changes, changes...)
	g.mu.Unlock()

	g.writing.Lock()
	defer g.writing.Unlock()
	if !mine.done {
		g.mu.Lock()
		g.next = nil
		g.mu.Unlock()
		mine.err = write(mine.changes)
		mine.done = true
	}
	return mine.err
}
