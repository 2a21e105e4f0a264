//go:build linux

package e2e

import (
	"compress/gzip"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

const releaseCommand = "[deploy]\nrelease_command = \"sh -c 'echo migrated; echo careful >&2; seq 200'\""

// otlpReceiver keeps the bytes of each signal. Package telemetry's tests decode them.
type otlpReceiver struct {
	mu     sync.Mutex
	bodies map[string]string // by path
}

func (o *otlpReceiver) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	unzipped, err := gzip.NewReader(r.Body)
	if err != nil {
		return
	}
	body, _ := io.ReadAll(unzipped) // what is missing fails the test
	o.mu.Lock()
	defer o.mu.Unlock()
	o.bodies[r.URL.Path] += string(body)
}

func (o *otlpReceiver) count(path, text string) int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return strings.Count(o.bodies[path], text)
}

func TestANodeKeepsAndShipsLogsAndReportsWakesAcrossARestart(t *testing.T) {
	receiver := &otlpReceiver{bodies: map[string]string{}}
	server := httptest.NewServer(receiver)
	t.Cleanup(server.Close)
	accessLog := filepath.Join(t.TempDir(), "access.log")
	n := newNode(t, "--ship-logs", server.URL, "--ship-traces", server.URL, "--access-log", accessLog)
	a := n.deploy("shop", settings{top: releaseCommand})
	Eventually(t, "the release command's lines are shipped", func() bool { return n.metric("rouse_logs_shipped_lines_total") > 200 })
	a.restartNode(func() {})

	Contains(t, a.rouse("logs", "shop", "--since", "1h"), "stdout migrated", "stderr careful")
	Contains(t, a.rouse("logs", "shop", "--since", "1h", "-n", "5"), "there are more lines since")
	Contains(t, a.rouse("logs", "shop", "--grep", "^mig", "-n", "1"), "stdout migrated")
	Equal(t, "lines of stderr", strings.Count(a.rouse("logs", "shop", "--stream", "stderr", "--grep", "careful|migrated"), "\n"), 1)

	a.act(client.Stop)
	const traceID = "0123456789abcdef" // its bytes, which the header has in hex
	a.ok(a.request(http.MethodGet, "/pid?key=secret", nil, "Traceparent", "00-30313233343536373839616263646566-00f067aa0ba902b7-01"))
	Eventually(t, "the wake's span has come", func() bool { return receiver.count("/v1/traces", traceID) == 1 })
	var logged []byte
	Eventually(t, "the request is logged", func() bool {
		logged, _ = os.ReadFile(accessLog)
		return strings.Contains(string(logged), `"path":"/pid",`)
	})
	Contains(t, string(logged), `"wake_from":"stopped"`)
	Eventually(t, "lines are shipped after the restart", func() bool { return n.metric("rouse_logs_shipped_lines_total") > 0 })
	Equal(t, "times that a line was shipped", receiver.count("/v1/logs", "migrated"), 1)
}

func TestLogsAreFilteredAlikeWhereverNodesOfTheFirstReleaseAre(t *testing.T) {
	LongOnly(t)
	c := newCluster(t)
	old := []string{buildRelease(t, firstRelease)}
	c.add("new ams")
	c.add("old ams").Command = old
	Check(t, c.Start(t.Context()))
	for host := range c.nodes {
		a := c.nodes["new"].deploy("on-"+host, settings{top: releaseCommand, wake: on(host)})
		a.rouse("machine", "run", "--app", a.name, "--name", "counter", "--", "sh", "-c", "seq 1000 1500; sleep 1000")
		Equal(t, "the counter's host", a.machines()[1].Host, host)
		for name, n := range c.nodes {
			var got string
			Eventually(t, name+" finds the matches", func() bool {
				query := client.LogQuery{Lines: 2, Filter: machine.LogFilter{Grep: regexp.MustCompile("^100.$")}}
				got = ""
				err := n.Client.Logs(t.Context(), a.name, query, func(line machine.LogLine) { got += line.Text + " " })
				return err == nil && got != ""
			})
			Equal(t, "the matches of "+a.name+" through "+name, got, "1008 1009 ")
		}
	}
}
