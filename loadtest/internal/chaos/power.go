package chaos

import (
	"errors"

	"rouse/internal/base/tasks"
)

func (f fault) cutPower() (undo func() error, err error) {
	return f.node.restorePower, f.node.cutPower()
}

func (f fault) cutAllPower() (undo func() error, err error) {
	nodes := f.experiment.nodes
	undo = func() error { return errors.Join(tasks.Each(nodes, (*node).restorePower)...) }
	return undo, errors.Join(tasks.Each(nodes, (*node).cutPower)...)
}

func (n *node) cutPower() error {
	pauseErr := n.Pause()
	var syncErr error
	if !n.runsThisRelease() { // release 1.0.0 does not sync the removal of a machine's files
		syncErr = n.Sync()
	}
	cutErr := n.CutPower(n.Kill)
	return errors.Join(pauseErr, syncErr, cutErr)
}

func (n *node) restorePower() error {
	if err := n.RestorePower(); err != nil {
		return err
	}
	if err := n.EndBoot(); err != nil {
		return err
	}
	// EndBoot has rewritten the machines' records, and the next cut must not tear what the test wrote.
	if err := n.Sync(); err != nil {
		return err
	}
	return n.restart()
}
