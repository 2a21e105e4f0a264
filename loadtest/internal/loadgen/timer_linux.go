package loadgen

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// preciseTimer wakes within microseconds. Go's own timers round a wait up to a millisecond,
// which would be added to every latency.
type preciseTimer struct {
	fd   int
	file *os.File
}

func newPreciseTimer() preciseTimer {
	fd, _ := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC) // sleep does without
	return preciseTimer{fd, os.NewFile(uintptr(fd), "timer")}
}

func (t preciseTimer) sleep(d time.Duration) {
	var expirations [8]byte
	if unix.TimerfdSettime(t.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil) != nil {
		time.Sleep(d)
	} else {
		_, _ = t.file.Read(expirations[:]) // the caller looks at the clock
	}
}

func (t preciseTimer) close() { t.file.Close() }
