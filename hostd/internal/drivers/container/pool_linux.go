package container

import (
	"context"
	"sync"
	"time"

	"rouse/hostd/internal/drivers/driver"
	"rouse/hostd/internal/drivers/supervisor"
)

const (
	// poolSize bounds the precreated containers. Each has two idle processes: a supervisor and an init.
	poolSize         = 32
	precreateTimeout = 2 * time.Minute
)

// precreated is a *supervisor.Precreated, or a fake in tests.
type precreated interface {
	Launch(ctx context.Context) (*supervisor.Handle, error)
	Discard()
}

type precreateFunc func(ctx context.Context, m driver.Machine, run uint64) (precreated, error)

// pool precreates containers for the poolSize machines that stopped most recently. A single worker
// goroutine creates the containers, one at a time, and discards those that are evicted.
type pool struct {
	precreate precreateFunc
	changed   chan struct{} // wakes the worker
	cancel    context.CancelFunc
	worker    sync.WaitGroup

	mu      sync.Mutex        // guards the fields below, and each entry's done
	entries map[string]*entry // by machine id
	evicted []*entry          // only entries that the worker has begun, so at most poolSize
}

// entry is a stopped machine that has, or is to get, a precreated container.
type entry struct {
	machine   driver.Machine
	run       uint64
	stoppedAt time.Time
	// done is nil until the worker begins the entry. The worker sets container, unless the creation
	// fails, and then closes done.
	done      chan struct{}
	container precreated
}

func newPool(precreate precreateFunc) *pool {
	ctx, cancel := context.WithCancel(context.Background())
	p := &pool{precreate: precreate, changed: make(chan struct{}, 1), cancel: cancel, entries: map[string]*entry{}}
	p.worker.Go(func() { p.work(ctx) })
	return p
}

// add asks for a container for the machine's next run. If the pool is full, the machine that has been
// stopped longest is evicted, which may be m itself.
func (p *pool) add(m driver.Machine, run uint64, stoppedAt time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.entries[m.ID] != nil { // the entry is current: a launch or an update would have removed it
		return
	}
	added := &entry{machine: m, run: run, stoppedAt: stoppedAt}
	p.entries[m.ID] = added
	if len(p.entries) > poolSize {
		oldest := added
		for _, e := range p.entries {
			if e.stoppedAt.Before(oldest.stoppedAt) {
				oldest = e
			}
		}
		delete(p.entries, oldest.machine.ID)
		if oldest.done != nil {
			p.evicted = append(p.evicted, oldest)
		}
	}
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

// work is the worker's loop.
func (p *pool) work(ctx context.Context) {
	for ctx.Err() == nil {
		evicted, next := p.nextJob()
		switch {
		case len(evicted) > 0:
			discard(evicted...)
		case next != nil:
			p.fill(ctx, next)
		default:
			select {
			case <-p.changed:
			case <-ctx.Done():
			}
		}
	}
}

// nextJob returns the entries to discard, if there are any. Otherwise it begins and returns the entry
// that stopped most recently among those not yet begun, if there is such an entry.
func (p *pool) nextJob() (evicted []*entry, next *entry) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.evicted) > 0 {
		evicted = p.evicted
		p.evicted = nil
		return evicted, nil
	}
	for _, e := range p.entries {
		if e.done == nil && (next == nil || e.stoppedAt.After(next.stoppedAt)) {
			next = e
		}
	}
	if next != nil {
		next.done = make(chan struct{})
	}
	return nil, next
}

// fill precreates the entry's container. It drops an error, which the launch will meet again and report.
func (p *pool) fill(ctx context.Context, e *entry) {
	defer close(e.done)
	ctx, cancel := context.WithTimeout(ctx, precreateTimeout)
	defer cancel()
	if container, err := p.precreate(ctx, e.machine, e.run); err == nil {
		e.container = container
	}
}

// take removes the machine from the pool, and returns its precreated container or nil. It waits for a
// container that is being created, and discards a container that is for another run or version.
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

// discard discards the entries' containers in parallel, and returns when all are gone.
func discard(entries ...*entry) {
	var wg sync.WaitGroup
	for _, e := range entries {
		if e.container != nil {
			wg.Go(e.container.Discard)
		}
	}
	wg.Wait()
}

// close stops the worker, and discards every container. No other call may overlap it.
func (p *pool) close() {
	p.cancel()
	p.worker.Wait()
	for _, e := range p.entries {
		p.evicted = append(p.evicted, e)
	}
	discard(p.evicted...)
}
