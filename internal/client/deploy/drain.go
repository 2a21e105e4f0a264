package deploy

import (
	"context"
	"sync"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/model/api"
)

const (
	// DefaultDrainTimeout is how long a machine's requests get to finish before it is destroyed.
	DefaultDrainTimeout = 5 * time.Minute
	drainReportAfter    = time.Second
)

// reportDrain says what a machine is waiting for, if its drain lasts. The caller calls stop when the operation has ended.
func (c *change) reportDrain(ctx context.Context, m api.Machine, timeout time.Duration, draining func(api.Machine) bool) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var reporting sync.WaitGroup
	reporting.Go(func() {
		for tasks.Pause(ctx, drainReportAfter) {
			now, err := c.Client.Machine(ctx, c.app, m.ID)
			if err == nil && now.InFlight.Requests > 0 && draining(now) {
				c.say("Waiting up to %s for machine %s to finish %s", timeout, m.ID, now.InFlight)
				return
			}
		}
	})
	return func() {
		cancel()
		reporting.Wait()
	}
}
