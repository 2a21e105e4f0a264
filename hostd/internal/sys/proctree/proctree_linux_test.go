package proctree

import (
	"bufio"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	. "rouse/internal/lab/testenv"
)

func TestAScanFindsTheSameDescendantsAsTheKernelsLists(t *testing.T) {
	shell := exec.Command("sh", "-c", "sleep 60 & sh -c 'sleep 60 & echo forked; wait' & wait")
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	output, err := shell.StdoutPipe()
	Check(t, err)
	Check(t, shell.Start())
	t.Cleanup(func() {
		Check(t, syscall.Kill(-shell.Process.Pid, syscall.SIGKILL))
		_ = shell.Wait() // it was killed
	})
	_, err = bufio.NewReader(output).ReadString('\n')
	Check(t, err)

	found := slices.Sorted(slices.Values(Descendants(shell.Process.Pid)))
	Equal(t, "descendants", len(found), 3)
	Same(t, "those of a scan", slices.Sorted(slices.Values(descendantsBy(childrenAmong(scan()), shell.Process.Pid))), found)
}
