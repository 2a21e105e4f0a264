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

// ObeyVolumeServer freezes a run while its volume's mirror may have taken over. It kills the run if the
// server cuts it off or dies, since every read and write would fail from then on. It needs no node, and ends with the supervisor.
func ObeyVolumeServer(server *volumeserver.Conn, logs *logfile.Writer, freeze, thaw, kill func()) {
	var frozen, killed bool
	server.Watch(func(state volumeserver.State) {
		switch {
		case killed:
		case state.CutOff != "":
			killed = true
			logs.Note("is killed, since " + state.CutOff)
			kill()
		case state.Paused && !frozen:
			frozen = true
			freeze()
			logs.Note("is frozen until its volume's mirror answers, or is voted out")
		case !state.Paused && frozen && state.Active: // one that was suspended meanwhile stays frozen until its wake
			frozen = false
			thaw()
			logs.Note("runs again")
		}
	})
	logs.Note("the process that serves its volume has died")
	kill()
}
