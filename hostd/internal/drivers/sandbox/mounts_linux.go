package sandbox

import (
	"golang.org/x/sys/unix"

	"rouse/hostd/internal/logfile"
	"rouse/hostd/internal/volumeserver"
)

// UnshareMounts gives the calling thread a mount namespace, a umask and a working directory of its own,
// for good. The server never sees what the thread mounts.
func UnshareMounts() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	return unix.Mount("", "/", "", unix.MS_SLAVE|unix.MS_REC, "")
}

// EndWithVolumeServer kills a run if its volume's server dies, since every read and write would
// fail from then on. It returns only then, and otherwise ends with the supervisor.
func EndWithVolumeServer(server *volumeserver.Conn, logs *logfile.Writer, kill func()) {
	server.AwaitEnd()
	logs.Note("the process that serves its volume has died")
	kill()
}
