package container

import (
	"context"
	"sync"
	"time"

	"rouse/hostd/internal/drivers/driver"
	"rouse/hostd/internal/drivers/supervisor"
)

const (
	// poolSize bounds the containers that wait. Each has two idle processes.
	poolSize         = 32
	precreateTimeout = 2 * time.Minute
)

// precreated is a *supervisor.Primed.
type precreated interface {
	Launch(ctx context.Context) (*supervisor.Handle, error)
	Discard()
}

// pool makes containers ahead, one at a time, for the machines that stopped last.
type pool struct {
	precreate func(ctx context.Context, m driver.Machine, run uint64) (precreated, error)
	due       chan struct{} // gets a token with each change
	cancel    context.CancelFunc
	working   sync.WaitGroup

	mu      sync.Mutex // guards the rest, and the entries' fields
	entries map[string]*entry
	evicted []*entry // only those that were begun, so at most poolSize
}

type entry struct {
	machine driver.Machine
	run     uint64
	since   time.Time
	// done is made when the work begins, and closed when primed is final.
	done      chan struct{}
	container precreated
}

func newPool(prime func(context.Context, driver.Machine, uint64) (precreated, error)) *pool {
	ctx, cancel := context.WithCancel(context.Background())
	p := &pool{precreate: prime, due: make(chan struct{}, 1), cancel: cancel, entries: map[string]*entry{}}
	p.working.Go(func() {
		for ctx.Err() == nil {
			if !p.step(ctx) {
				select {
				case <-p.due:
				case <-ctx.Done():
				}
			}
		}
	})
	return p
}

func (p *pool) expect(m driver.Machine, run uint64, since time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.entries[m.ID] != nil { // a launch or a new version takes it out first
		return
	}
	oldest := &entry{machine: m, run: run, since: since}
	p.entries[m.ID] = oldest
	if len(p.entries) > poolSize {
		for _, e := range p.entries {
			if e.since.Before(oldest.since) {
				oldest = e
			}
		}
		delete(p.entries, oldest.machine.ID)
		if oldest.done != nil {
			p.evicted = append(p.evicted, oldest)
		}
	}
	select {
	case p.due <- struct{}{}:
	default:
	}
}

// step discards what was evicted, and primes the machine that stopped last.
func (p *pool) step(ctx context.Context) (worked bool) {
	p.mu.Lock()
	evicted := p.evicted
	p.evicted = nil
	var next *entry
	for _, e := range p.entries {
		if len(evicted) == 0 && e.done == nil && (next == nil || e.since.After(next.since)) {
			next = e
		}
	}
	if next != nil {
		next.done = make(chan struct{})
	}
	p.mu.Unlock()

	discard(evicted...)
	if next != nil {
		defer close(next.done)
		ctx, cancel := context.WithTimeout(ctx, precreateTimeout)
		defer cancel()
		if ready, err := p.precreate(ctx, next.machine, next.run); err == nil { // the launch meets the same error, and reports it
			next.container = ready
		}
	}
	return next != nil || len(evicted) > 0
}

// take returns the container for a run, or nil, and discards one for any other.
func (p *pool) take(m driver.Machine, run uint64) precreated {
	p.mu.Lock()
	e := p.entries[m.ID]
	delete(p.entries, m.ID)
	begun := e != nil && e.done != nil
	p.mu.Unlock()
	if !begun {
		return nil
	}
	<-e.done
	if e.run == run && e.machine.Version == m.Version {
		return e.container
	}
	discard(e)
	return nil
}

func discard(entries ...*entry) {
	var discarding sync.WaitGroup
	for _, e := range entries {
		if e.container != nil {
			discarding.Go(e.container.Discard)
		}
	}
	discarding.Wait()
}

func (p *pool) close() {
	p.cancel()
	p.working.Wait()
	for _, e := range p.entries {
		p.evicted = append(p.evicted, e)
	}
	discard(p.evicted...)
}
