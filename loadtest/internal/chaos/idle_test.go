//go:build linux

package chaos

import (
	"os/exec"
	"testing"

	. "rouse/internal/lab/testenv"
)

func startProcess(t *testing.T, name string, args ...string) (pids []int) {
	cmd := exec.CommandContext(t.Context(), name, args...)
	Check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test kills it
	return []int{cmd.Process.Pid}
}

func TestAProcessThatSpinsIsToldFromOneThatSleeps(t *testing.T) {
	pids := map[string][]int{
		"sleeper": startProcess(t, "sleep", "600"),
		"spinner": startProcess(t, "sh", "-c", "while kill -0 $PPID; do :; done"),
	}
	// A busy computer may starve the spinner for a window, so the test waits for one in which it ran.
	Eventually(t, "only the spinner fails the check", func() bool {
		shares, err := leastCPU(t.Context(), pids, 1)
		Check(t, err)
		return len(checkIdleness("spinner", shares["spinner"])) == 1 && len(checkIdleness("sleeper", shares["sleeper"])) == 0
	})
}
