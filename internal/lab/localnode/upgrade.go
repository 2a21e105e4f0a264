package localnode

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/model/api"
)

// upgradeFailedMessage is what a node logs if the binary at its path does not start.
const upgradeFailedMessage = "the upgrade failed, and this process goes on"

// ErrUpgradeFailed means that a node gave an upgrade up, and goes on in the same process.
var ErrUpgradeFailed = errors.New("the node could not start its new binary")

// Upgrade has the node replace its process with the binary that is now at its path, and returns
// once the new process serves. The old process may linger, to finish its requests.
func (n *Node) Upgrade() error {
	logged := len(n.Log())
	if err := n.current.Signal(syscall.SIGUSR2); err != nil {
		return fmt.Errorf("ask the node to upgrade: %w", err)
	}
	deadline := time.Now().Add(timeout)
	for time.Now().Before(deadline) {
		pid, err := n.successorIn(n.Log()[logged:])
		if err != nil {
			return err
		}
		if pid != 0 {
			return n.follow(pid)
		}
		time.Sleep(5 * time.Millisecond)
	}
	return fmt.Errorf("the node neither upgraded nor gave up within %s: %s", timeout, n.Log()[logged:])
}

// successorIn returns the id of the new process that a part of the log announces, or 0 if there is none yet.
func (n *Node) successorIn(log string) (pid int, err error) {
	for line := range strings.Lines(log) {
		var entry struct {
			Msg string
			PID int
		}
		if json.Unmarshal([]byte(line), &entry) != nil {
			continue
		}
		if entry.Msg == upgradeFailedMessage {
			return 0, fmt.Errorf("%w: %s", ErrUpgradeFailed, strings.TrimSpace(line))
		}
		// A process that goes on after a failure may announce itself again.
		if entry.Msg == api.ServingMessage && entry.PID > 0 && entry.PID != n.PID() {
			return entry.PID, nil
		}
	}
	return 0, nil
}

func (n *Node) follow(pid int) error {
	successor, err := watchStranger(pid)
	if err != nil {
		return err
	}
	n.replaced = append(n.replaced, n.current)
	n.current = successor
	return nil
}

// AwaitReplaced waits for the processes that upgrades have replaced to exit. It fails if the one
// that Start began exits with an error. The status of a later one cannot be known.
func (n *Node) AwaitReplaced() error {
	errs := tasks.Each(n.replaced, (*process).await)
	n.replaced = nil
	return errors.Join(errs...)
}

// lingering returns the replaced processes that have not exited.
func (n *Node) lingering() (alive []*process) {
	for _, p := range n.replaced {
		if !tasks.Over(p.exited) {
			alive = append(alive, p)
		}
	}
	return alive
}

// PIDs returns PID, and the ids of the replaced processes that still linger.
func (n *Node) PIDs() []int {
	pids := []int{n.PID()}
	for _, p := range n.lingering() {
		pids = append(pids, p.Pid)
	}
	return pids
}
