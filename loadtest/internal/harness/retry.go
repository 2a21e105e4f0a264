package harness

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"rouse/internal/base/tasks"
	"rouse/loadtest/internal/loadgen"
)

// Retry calls try until it succeeds, for up to a minute, and returns the last call's error.
func Retry(ctx context.Context, try func() error) error {
	deadline := time.Now().Add(time.Minute)
	for {
		err := try()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		if !tasks.Pause(ctx, 10*time.Millisecond) {
			return err
		}
	}
}

// AwaitServing retries a request to an app until the response is correct.
func AwaitServing(ctx context.Context, edge loadgen.Edge, app loadgen.App) error {
	return Retry(ctx, func() error { return loadgen.Once(ctx, edge, app).Err() })
}

// InParallel calls act for 0 to count-1, with at most atOnce calls running, until a call fails.
func InParallel(ctx context.Context, count, atOnce int, act func(ctx context.Context, i int) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for i := 0; i < count && groupCtx.Err() == nil; i++ {
		group.Go(func() error { return act(groupCtx, i) })
	}
	err := group.Wait()
	return errors.Join(err, ctx.Err())
}
