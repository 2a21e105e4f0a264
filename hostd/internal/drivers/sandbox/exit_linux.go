package sandbox

import (
	"encoding/json"
	"syscall"

	"rouse/hostd/internal/drivers/guest"
	"rouse/hostd/internal/drivers/supervisor"
	"rouse/internal/model/machine"
)

// ExitOf reads the frame with which an init reports its app's end. oomKills are those
// that only the host has counted.
func ExitOf(payload []byte, oomKills int) machine.Exit {
	var reported guest.Exit
	if err := json.Unmarshal(payload, &reported); err != nil {
		return supervisor.Failure("its exit status was lost")
	}
	return MarkOOMKilled(supervisor.ExitOf(syscall.WaitStatus(reported.Status)), oomKills+reported.OOMKills)
}

// MarkOOMKilled marks an exit that the kernel caused. A shell passes it on as its own code.
func MarkOOMKilled(exit machine.Exit, oomKills int) machine.Exit {
	exit.OOMKilled = oomKills > 0 && exit.Code == 128+int(syscall.SIGKILL)
	return exit
}
