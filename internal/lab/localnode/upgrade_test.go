//go:build linux

package localnode

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	. "rouse/internal/lab/testenv"
)

// fakeNode upgrades as a node does. A replaced process lingers until the file "leave" exists, and
// an upgrade fails while the file "broken" does.
const fakeNode = `#!/bin/sh
cd "$(dirname "$0")"
announce() { echo '{"msg":"node is serving","http":"127.0.0.1:1","api":"127.0.0.1:1","pid":'$$'}' >&2; }
upgrade() {
	if [ -e broken ]; then
		announce
		echo '{"msg":"the upgrade failed, and this process goes on"}' >&2
	else
		"$0" &
		replaced=yes
	fi
}
trap upgrade USR2
trap 'exit 0' TERM
announce
until [ -n "$replaced" ] && [ -e leave ]; do sleep 0.02; done
`

func startFakeNode(t *testing.T) *Node {
	dir := TempDir(t)
	WriteFiles(t, dir, map[string]string{"rouse": fakeNode, "state/admin.token": "token"})
	n := &Node{Command: []string{filepath.Join(dir, "rouse")}, Dir: dir}
	Check(t, n.Start())
	t.Cleanup(func() {
		if n.Running() {
			n.Kill()
		}
	})
	return n
}

func TestPausingAndKillingReachTheNewProcessAndThoseThatLinger(t *testing.T) {
	n := startFakeNode(t)
	first := n.PID()
	Check(t, n.Upgrade())
	second := n.PID()
	Check(t, n.Upgrade())
	pids := n.PIDs()
	Same(t, "the processes", pids, []int{n.PID(), first, second})

	Check(t, n.Pause())
	for _, pid := range pids {
		Eventually(t, "the process is paused", func() bool { return ProcessState(pid) == "T" })
	}
	Check(t, n.Resume())
	for _, pid := range pids {
		Eventually(t, "the process runs", func() bool { return ProcessState(pid) != "T" })
	}
	n.Kill()
	for _, pid := range pids {
		Equal(t, "the state after the kill", ProcessState(pid), "")
	}
}

func TestAFailedUpgradeKeepsTheProcessAndALaterOneReplacesIt(t *testing.T) {
	n := startFakeNode(t)
	first := n.PID()
	WriteFiles(t, n.Dir, map[string]string{"broken": "", "leave": ""})
	Equal(t, "the upgrade failed", errors.Is(n.Upgrade(), ErrUpgradeFailed), true)
	Same(t, "the processes", n.PIDs(), []int{first})

	Check(t, os.Remove(filepath.Join(n.Dir, "broken")))
	Check(t, n.Upgrade())
	Check(t, n.AwaitReplaced())
	Equal(t, "the state of the replaced process", ProcessState(first), "")
	second := n.PID()
	Check(t, n.Stop())
	Equal(t, "the state after the stop", ProcessState(second), "")
}
