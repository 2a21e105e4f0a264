package chaos

import (
	"errors"
	"syscall"

	"rouse/internal/base/tasks"
)

// cutPower also silences a host with databases. Its closed sockets would otherwise tell the other copies at once.
func (f fault) cutPower() (undo func() error, err error) {
	if f.experiment.Databases == 0 {
		return f.node.restorePower, f.node.cutPower()
	}
	heal := f.cutFrom(f.experiment.nodes...)
	return func() error { return errors.Join(heal(), f.node.restorePower()) }, f.node.cutPower()
}

func (f fault) cutAllPower() (undo func() error, err error) {
	nodes := f.experiment.nodes
	undo = func() error { return errors.Join(tasks.Each(nodes, (*node).restorePower)...) }
	return undo, errors.Join(tasks.Each(nodes, (*node).cutPower)...)
}

func (n *node) cutPower() error {
	pauseErr := n.Pause()
	n.SignalVolumeServers(syscall.SIGSTOP)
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
