package chaos

import (
	"context"
	"fmt"
	"time"

	"rouse/internal/base/tasks"
	"rouse/loadtest/internal/cpu"
)

const (
	// idleWindow is how long the nodes' CPU is read for.
	idleWindow = time.Second
	// idleWindows is how many tries a node has, since it may still be putting machines to sleep.
	idleWindows = 10
)

// inspectIdleness follows verify, when there are no faults and no traffic. It leaves out the nodes of
// another release, since 1.0.0 is known to spin.
func (e *experiment) inspectIdleness(ctx context.Context) error {
	pids := map[string][]int{}
	for _, n := range e.nodes {
		if n.runsThisRelease() {
			pids[n.Name] = n.PIDs()
		}
	}
	tasks.Pause(ctx, idleWindow) // for the machines that verify woke to fall asleep
	shares, err := leastCPU(ctx, pids, idleWindows)
	if err != nil {
		return err
	}
	for name, share := range shares {
		e.mostIdleCPU = max(e.mostIdleCPU, share)
		e.violations.add(checkIdleness(name, share)...)
	}
	return nil
}

// leastCPU returns the least share of a core that each node's processes used in a window. It
// returns before the last window once every node has been idle.
func leastCPU(ctx context.Context, pids map[string][]int, windows int) (map[string]float64, error) {
	least := map[string]float64{}
	for range windows {
		shares, err := measureCPU(ctx, pids)
		if err != nil {
			return nil, err
		}
		allIdle := true
		for name, share := range shares {
			if earlier, measured := least[name]; !measured || share < earlier {
				least[name] = share
			}
			allIdle = allIdle && least[name] <= maxIdleCPU
		}
		if allIdle {
			break
		}
	}
	return least, nil
}

func measureCPU(ctx context.Context, pids map[string][]int) (map[string]float64, error) {
	began := time.Now()
	before, err := readCPU(pids)
	if err != nil {
		return nil, err
	}
	if !tasks.Pause(ctx, idleWindow) {
		return nil, ctx.Err()
	}
	after, err := readCPU(pids)
	shares := map[string]float64{}
	for name, used := range after {
		shares[name] = (used - before[name]).Seconds() / time.Since(began).Seconds()
	}
	return shares, err
}

func readCPU(pids map[string][]int) (map[string]time.Duration, error) {
	total := map[string]time.Duration{}
	for name, processes := range pids {
		for _, pid := range processes {
			used, err := cpu.Used(pid)
			if err != nil {
				return nil, fmt.Errorf("read the CPU time of %s: %w", name, err)
			}
			total[name] += used
		}
	}
	return total, nil
}
