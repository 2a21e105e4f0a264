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
	var last volumeserver.State
	server.Watch(func(state volumeserver.State) {
		switch {
		case state.CutOff != "" && last.CutOff == "":
			logs.Note("is killed, since " + state.CutOff)
			kill()
		case state.CutOff != "":
		case state.Paused && !last.Paused:
			freeze()
			logs.Note("is frozen until its volume's mirror answers, or is voted out")
		case !state.Paused && last.Paused && state.Active: // otherwise it has been suspended meanwhile
			thaw()
			logs.Note("runs again")
		}
		last = state
	})
	logs.Note("the process that serves its volume has died")
	kill()
}
