package wakeup

import (
	"context"
	"sync"
)

// tasks owns goroutines.
type tasks struct {
	ctx     context.Context
	cancel  context.CancelFunc
	closing sync.Mutex // orders additions to running against close
	running sync.WaitGroup
}

func (t *tasks) init() { t.ctx, t.cancel = context.WithCancel(context.Background()) }

// spawn runs task in a goroutine that close waits for, unless close has begun.
func (t *tasks) spawn(task func()) {
	t.closing.Lock()
	defer t.closing.Unlock()
	if t.ctx.Err() == nil {
		t.running.Go(task)
	}
}

func (t *tasks) close() {
	t.closing.Lock()
	t.cancel()
	t.closing.Unlock()
	t.running.Wait()
}
