package telemetry

import (
	"bufio"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/proxy"
)

const droppedAccesses = "rouse_access_log_dropped_lines_total"

func awaitFile(t *testing.T, path string) string {
	var text []byte
	Eventually(t, "the file has a line", func() bool {
		text, _ = os.ReadFile(path)
		return strings.HasSuffix(string(text), "\n")
	})
	return string(text)
}

func TestTheAccessLogIsJSONAndFollowsARotation(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "access.log")
	f := open(t, Config{AccessLog: path})
	f.OnAccess(proxy.Access{
		Arrived: printedAt, Duration: 1500 * time.Microsecond, Client: netip.MustParseAddr("192.0.2.1"), Protocol: "http/2", Port: 443, Secure: true,
		Method: "GET", Host: "shop.test", Path: "/a&b", UserAgent: "\"\n\x1b", App: "shop", Node: "host-1", Status: 200, Bytes: 5, Wake: time.Millisecond, WakeFrom: "stopped",
	})
	Equal(t, "the line", awaitFile(t, path), `{"format":1,"time":"2026-03-01T12:00:00.123Z","client":"192.0.2.1","app":"shop","node":"host-1","protocol":"http/2","tls":true,`+
		`"port":443,"method":"GET","host":"shop.test","path":"/a&b","status":200,"bytes":5,"duration_ms":1.5,"wake_ms":1,"wake_from":"stopped","user_agent":"\"\n\u001b"}`+"\n")

	Check(t, os.Rename(path, path+".1"))
	f.OnAccess(proxy.Access{Path: "/renamed"})
	Contains(t, awaitFile(t, path), "/renamed")
	Check(t, os.Truncate(path, 0))
	f.OnAccess(proxy.Access{Path: "/truncated"})
	f.Close()
	Equal(t, "the file begins with a line", awaitFile(t, path)[0], '{')
}

func TestAStalledPipeBlocksNobodyAndEachLineIsWrittenOrCounted(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "pipe")
	Check(t, syscall.Mkfifo(path, 0o600))
	f := open(t, Config{AccessLog: path})
	f.OnAccess(proxy.Access{})
	Eventually(t, "a line without a reader is dropped", func() bool { return f.counter(droppedAccesses) == 1 })

	pipe, err := os.OpenFile(path, os.O_RDWR, 0)
	Check(t, err)
	defer pipe.Close()
	const requests = maxQueuedAccesses + 5000
	for range requests {
		f.OnAccess(proxy.Access{})
	}
	dropped := f.counter(droppedAccesses) - 1
	Equal(t, "some are dropped", dropped > 0, true)
	Check(t, pipe.SetReadDeadline(time.Now().Add(Patience)))
	lines := bufio.NewScanner(pipe)
	for i := range requests - dropped {
		if !lines.Scan() {
			t.Fatalf("got %d lines and %d drops of %d: %v", i, dropped, requests, lines.Err())
		}
	}
}
