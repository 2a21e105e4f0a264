package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"rouse/internal/base/tasks"
	"rouse/loadtest/internal/harness"
)

// fault says where a fault is injected.
type fault struct {
	experiment *experiment
	// other is a second node, for a fault between two.
	node, other *node
}

// injectAndUndo injects one fault, or two on different nodes, but no more than limit. It undoes
// them after a random time, which one time in twelve is long enough for gossip to declare a node dead.
//
// The order of the calls to e.random decides which faults a seed stands for.
func (e *experiment) injectAndUndo(ctx context.Context, traffic *harness.Traffic, limit int) (injected int, err error) {
	order := e.random.Perm(len(e.nodes))
	count := min(1+e.random.IntN(2), limit)
	duration := e.randomDuration(1200 * time.Millisecond)
	if e.random.IntN(12) == 0 {
		duration += 7 * time.Second
	}
	var undos []func() error
	spared := make([]*node, len(order))
	for i, number := range order {
		spared[i] = e.nodes[number]
	}
	other := spared[len(spared)-1]
	for injected < count && err == nil {
		kind := e.kinds[e.random.IntN(len(e.kinds))]
		at := slices.IndexFunc(spared, func(n *node) bool { return (kind.fits == nil || kind.fits(n)) && (e.Databases == 0 || n.isHost()) })
		if at < 0 || kind.alone && injected > 0 {
			break
		}
		if kind.alone {
			count = 1
		}
		f := fault{experiment: e, node: spared[at], other: other}
		spared = slices.Delete(spared, at, at+1)
		e.announce(traffic, f.node, kind.name, duration)
		e.injected[kind.key]++
		injected++
		undo, injectErr := kind.inject(f)
		if undo != nil {
			undos = append(undos, undo)
		}
		if injectErr != nil {
			err = fmt.Errorf("%s, at %s: %w", kind.name, f.node.Name, injectErr)
		}
	}
	tasks.Pause(ctx, duration)
	undoErrs := tasks.Each(undos, func(undo func() error) error { return undo() })
	tasks.Pause(ctx, e.randomDuration(300*time.Millisecond))
	return injected, errors.Join(append(undoErrs, err)...)
}

// announce puts a fault on the report's timeline, and into the log that a failed run saves.
func (e *experiment) announce(traffic *harness.Traffic, at *node, name string, duration time.Duration) {
	if traffic != nil { // a run with databases has no timeline
		traffic.Markf("%s: %s", at.Name, name)
	}
	fmt.Fprintf(&e.faultLog, "%s %s: %s, for %s\n", time.Now().Format(time.RFC3339Nano), at.Name, name, duration)
}

func (e *experiment) randomDuration(limit time.Duration) time.Duration {
	return time.Duration(e.random.Int64N(int64(limit)))
}

// noUndo is for a fault that the node has to repair by itself.
func noUndo() error { return nil }

func (f fault) killNode() (undo func() error, err error) {
	f.node.Kill()
	return f.node.restart, nil
}

func (f fault) stopNode() (undo func() error, err error) {
	return f.node.restart, f.node.Stop()
}

func (f fault) pauseNode() (undo func() error, err error) {
	endOutage := f.experiment.outages.begin(time.Now(), paused)
	undo = func() error {
		defer endOutage()
		return f.node.Resume()
	}
	return undo, f.node.Pause()
}

func (f fault) isolateNode() (undo func() error, err error) {
	return f.cutFrom(f.experiment.nodes...), nil
}

func (f fault) cutLink() (undo func() error, err error) { return f.cutFrom(f.other), nil }

func (f fault) cutFrom(others ...*node) (heal func() error) {
	network := f.experiment.Cluster.Network
	endOutage := f.experiment.outages.begin(time.Now(), partitioned)
	for _, other := range others {
		network.Cut(f.node.Site, other.Site)
	}
	return func() error {
		for _, other := range others {
			network.Heal(f.node.Site, other.Site)
		}
		endOutage()
		return nil
	}
}

func (f fault) fillDisk() (undo func() error, err error) { return f.node.Fill() }

func (f fault) restartOnFullDisk() (undo func() error, err error) {
	free, fillErr := f.node.Fill()
	f.node.Kill()
	restartErr := f.node.restart()
	return free, errors.Join(fillErr, restartErr)
}

func (f fault) deleteView() (undo func() error, err error) {
	return noUndo, os.RemoveAll(filepath.Join(f.node.StateDir(), "view.db"))
}

func (f fault) damageView() (undo func() error, err error) {
	f.node.Damage("view.db")
	f.node.Damage("view.db-wal")
	return noUndo, nil
}

func (f fault) damageGossipCopies() (undo func() error, err error) {
	f.node.Kill()
	f.node.Damage("heard/*")
	return f.node.restart, nil
}

// killMachines kills every machine's process, and every second supervisor.
func (f fault) killMachines() (undo func() error, err error) {
	for i, process := range f.node.Processes() {
		if i%2 == 0 {
			process.KillWithSupervisor()
		} else {
			process.Kill()
		}
	}
	return noUndo, nil
}

func (f fault) killServer() (undo func() error, err error) {
	f.node.Kill()
	f.node.KillMachines()
	return f.node.restart, nil
}

func (f fault) killCluster() (undo func() error, err error) {
	nodes := f.experiment.nodes
	tasks.Each(nodes, func(n *node) error {
		n.Kill()
		return nil
	})
	return func() error { return errors.Join(tasks.Each(nodes, (*node).restart)...) }, nil
}
