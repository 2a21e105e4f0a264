package deploy

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"rouse/internal/client"
	"rouse/internal/model/api"
)

const (
	// leaseSeconds is how long a client that was killed keeps the next one waiting.
	leaseSeconds = 10
	renewEvery   = 3 * time.Second
	// leasePatience is how long a client waits for a lease. It outlasts that of a killed client.
	leasePatience = (leaseSeconds + 2) * time.Second
	leaseRetry    = 200 * time.Millisecond
)

// leaseMachines leases every reachable machine that is in a process group, and returns all of
// the app's machines as they then are. Every client leases the oldest machine first, so that
// of two concurrent deploys, one gets all the leases.
func (c *change) leaseMachines(ctx context.Context) ([]api.Machine, error) {
	for {
		machines, err := c.machines(ctx)
		free := slices.DeleteFunc(slices.Clone(machines), func(m api.Machine) bool {
			return groupOf(m) == "" || m.HostStatus != api.HostOK || m.Retired || c.isLeased(m.ID)
		})
		if err != nil || len(free) == 0 {
			return machines, err
		}
		if err := c.lease(ctx, free[0]); err != nil {
			return nil, err
		}
		if err := inParallel(free[1:], func(m api.Machine) error { return c.lease(ctx, m) }); err != nil {
			return nil, err
		}
	}
}

func (c *change) lease(ctx context.Context, m api.Machine) error {
	began := time.Now()
	told := false
	for ; ; time.Sleep(leaseRetry) {
		err := c.renew(ctx, m.ID)
		switch {
		case err == nil || isGone(err):
			c.markLeased(m.ID)
			return nil
		case !client.HasStatus(err, http.StatusConflict):
			return err
		case time.Since(began) > leasePatience:
			return fmt.Errorf("%w: %w", ErrBusy, err)
		case !told:
			told = true
			c.say("Waiting up to %s for %v", leasePatience, err)
		}
	}
}

func (c *change) renew(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, leasePatience)
	defer cancel()
	return c.Client.Lease(ctx, c.app, id, api.LeaseRequest{TTL: leaseSeconds, Description: c.purpose})
}

func (c *change) markLeased(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.leased[id] = true
}

func (c *change) isLeased(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.leased[id]
}

func (c *change) leasedIDs() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.leased))
}

// keepLeases renews the change's leases until end, which releases them. Failures are not
// reported: a lost lease fails the next change to its machine, and an unreleased lease expires.
func (c *change) keepLeases(ctx context.Context) (end func()) {
	ending := make(chan struct{})
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for ticks := time.Tick(renewEvery); ; {
			select {
			case <-ticks:
				_ = inParallel(c.leasedIDs(), func(id string) error { return c.renew(ctx, id) })
			case <-ending:
				return
			}
		}
	}()
	return func() {
		close(ending)
		<-ended
		ctx, cancel := context.WithTimeout(ctx, renewEvery)
		defer cancel()
		_ = inParallel(c.leasedIDs(), func(id string) error { return c.Client.EndLease(ctx, c.app, id) })
	}
}
