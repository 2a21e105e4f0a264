package tasks

import (
	"context"
	"time"
)

// Pause waits for d, and reports false if ctx ends first.
func Pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// WithGrace returns a context that ends a grace period after ctx does, or when it is cancelled.
func WithGrace(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		Pause(longer, grace)
		cancel()
	})
	return longer, func() {
		stop()
		cancel()
	}
}

// Signal leaves a token for whoever waits, unless there is one already.
func Signal(due chan<- struct{}) {
	select {
	case due <- struct{}{}:
	default:
	}
}

// Over reports whether done has been closed, without waiting.
func Over(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
