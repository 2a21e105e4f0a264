package wakeup

import (
	"context"
	"sync"
)

// tasks owns goroutines.
type tasks struct {
	ctx     context.Context
	cancel  context.CancelFunc
	closing sync.Mutex // orders additions to running against endTasks
	running sync.WaitGroup
}

func (t *tasks) openTasks() { t.ctx, t.cancel = context.WithCancel(context.Background()) }

// spawn runs task in a goroutine that endTasks waits for, unless that has begun.
func (t *tasks) spawn(task func()) {
	t.closing.Lock()
	defer t.closing.Unlock()
	if t.ctx.Err() == nil {
		t.running.Go(task)
	}
}

func (t *tasks) endTasks() {
	t.closing.Lock()
	t.cancel()
	t.closing.Unlock()
	t.running.Wait()
}
