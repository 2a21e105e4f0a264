package microvm

import (
	"strings"
	"syscall"
	"testing"

	"rouse/hostd/internal/sys/unixsocket"
	. "rouse/internal/lab/testenv"
)

// scriptedMonitor returns a client whose monitor has already sent the given lines, and then nothing.
func scriptedMonitor(t *testing.T, lines ...string) *qmpClient {
	conn, monitor, err := unixsocket.Pair()
	Check(t, err)
	t.Cleanup(func() {
		conn.Close()
		monitor.Close()
	})
	_, err = monitor.WriteString(strings.Join(lines, "\r\n"))
	Check(t, err)
	Check(t, syscall.Shutdown(int(monitor.Fd()), syscall.SHUT_WR))
	return newQMPClient(conn)
}

func TestAMigrationIsFollowedToItsEnd(t *testing.T) {
	const (
		accepted  = `{"return": {}}`
		active    = `{"event": "MIGRATION", "data": {"status": "active"}}`
		completed = `{"event": "MIGRATION", "data": {"status": "completed"}}`
		failed    = `{"event": "MIGRATION", "data": {"status": "failed"}}`
	)
	Check(t, scriptedMonitor(t, accepted, active, `{"event": "STOP"}`, completed).migrate("migrate"))
	Check(t, scriptedMonitor(t, completed, accepted).migrate("migrate"))
	ErrorContains(t, scriptedMonitor(t, accepted, active, failed).migrate("migrate"), "QEMU's migrate failed")
	ErrorContains(t, scriptedMonitor(t, accepted, active).migrate("migrate"), "EOF")
}

func TestAResumeIsRepeatedOnlyWhileQEMURefusesIt(t *testing.T) {
	const tooEarly = `{"error": {"desc": "Migration is not finalized yet"}}`
	Check(t, (&qemu{qmp: scriptedMonitor(t, tooEarly, tooEarly, `{"return": {}}`)}).resume())
	ErrorContains(t, (&qemu{qmp: scriptedMonitor(t, tooEarly)}).resume(), "QEMU's cont: EOF")
}
