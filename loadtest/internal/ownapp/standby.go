package ownapp

import (
	"context"
	"fmt"
	"slices"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/model/api"
)

// demotionTimeout bounds the wait for a machine's boot, and for its standby to be suspended after that.
const demotionTimeout = 2 * time.Minute

// isStandbyAwake reports whether a warm standby runs, as it does while it answers for a machine that boots.
func (ms *machines) isStandbyAwake(ctx context.Context) (bool, error) {
	all, err := ms.listAll(ctx)
	return slices.ContainsFunc(all, func(m api.Machine) bool { return m.Config.IsWarmStandby() && !m.State.Asleep() }), err
}

// awaitStandbyAsleep keeps a standby from answering the next sample, which would then time no wake.
func (ms *machines) awaitStandbyAsleep(ctx context.Context) error {
	deadline := time.Now().Add(demotionTimeout)
	for {
		awake, err := ms.isStandbyAwake(ctx)
		switch {
		case err != nil || !awake:
			return err
		case time.Now().After(deadline):
			return fmt.Errorf("the standby of %s still runs after %s: see `rouse status`", ms.app, demotionTimeout)
		case !tasks.Pause(ctx, settleTime/5):
			return ctx.Err()
		}
	}
}
