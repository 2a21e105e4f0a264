package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/lab/localnode"
	"rouse/loadtest/internal/harness"
	"rouse/loadtest/internal/loadgen"
)

// upgradeMargin is how long traffic flows before and after the upgrades that have no fault beside them.
const upgradeMargin = 500 * time.Millisecond

// upgradeNode is undone once the old process has exited.
func (f fault) upgradeNode() (undo func() error, err error) {
	if err := f.node.install(f.experiment.binaries.this); err != nil {
		return nil, err
	}
	return f.node.AwaitReplaced, f.node.Upgrade()
}

// failUpgrade expects the node to go on in the same process.
func (f fault) failUpgrade() (undo func() error, err error) {
	undo = func() error { return f.node.install(f.experiment.binaries.this) }
	if err := f.node.install(f.experiment.binaries.broken); err != nil {
		return undo, err
	}
	err = f.node.Upgrade()
	if errors.Is(err, localnode.ErrUpgradeFailed) {
		return undo, nil
	}
	return undo, cmp.Or(err, errors.New("the node announced a new process, though its binary is broken"))
}

// inspectUpgrades gives one node a failed upgrade and a good one, under traffic. It follows verify, and
// there are no other faults or changes, so that nothing else can excuse a request that goes wrong.
func (e *experiment) inspectUpgrades(ctx context.Context, traffic *harness.Traffic, round int) error {
	able := slices.DeleteFunc(slices.Clone(e.nodes), func(n *node) bool { return !n.runsThisRelease() })
	if !e.injects(upgradeKey) || len(able) == 0 {
		return nil
	}
	f := fault{experiment: e, node: able[(e.Seed%len(able)+len(able)+round)%len(able)]}
	load := traffic.ZipfLoad(e.apps)
	load.OnResult = func(_ time.Time, result loadgen.Result) {
		e.violations.add(checkUpgrade(f.node.Name, result)...)
	}
	e.announce(traffic, f.node, "live upgrades with no other fault", 0)
	e.loneUpgrades++
	return traffic.During(ctx, load, func() error {
		for _, inject := range []func() (func() error, error){f.failUpgrade, f.upgradeNode} {
			tasks.Pause(ctx, upgradeMargin)
			undo, err := inject()
			if undo != nil {
				err = errors.Join(err, undo())
			}
			if err != nil {
				return fmt.Errorf("upgrade %s: %w", f.node.Name, err)
			}
		}
		tasks.Pause(ctx, upgradeMargin)
		return f.node.crashInLog()
	})
}
