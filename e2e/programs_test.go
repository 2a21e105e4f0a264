//go:build linux

package e2e

import (
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

// The examples are programs that know nothing of Rouse, and curl and wrk are
// clients that know nothing of it either.
func TestOtherPeoplesProgramsSleepAndWake(t *testing.T) {
	for _, example := range []struct {
		name, program, greeting string
		asleep                  machine.State
	}{
		{"python", "python3", "Hello from Python", machine.Suspended},
		{"node", "node", "Hello from Node", machine.Suspended},
		{"nginx", "nginx", "Hello from nginx", machine.Stopped},
	} {
		t.Run(example.name, func(t *testing.T) {
			curl := FindProgram(t, "curl")
			wrk := FindProgram(t, "wrk")
			FindProgram(t, example.program)
			if _, err := os.Stat("/usr/share/nodejs/ws"); err != nil && example.name == "node" {
				Skip(t, "Debian's node-ws is not installed")
			}
			a := &app{node: newNode(t), name: example.name}
			a.rouse("deploy", "../examples/"+example.name)
			host := a.name + ".localhost"
			_, port, _ := net.SplitHostPort(a.HTTP)

			a.await(example.asleep)
			Contains(t, run(t, 0, exec.CommandContext(t.Context(), curl, "-qsSi", "--noproxy", "*", "--max-time", "30",
				"--resolve", host+":"+port+":127.0.0.1", "http://"+host+":"+port+"/")),
				"HTTP/1.1 200", example.greeting, "desc="+string(example.asleep))

			a.await(example.asleep)
			report := run(t, 0, exec.CommandContext(t.Context(), wrk, "-t1", "-c32", "-d3s", "--timeout", "30s", "-H", "Host: "+host, "http://"+a.HTTP+"/"))
			if strings.Contains(report, "Socket errors") || strings.Contains(report, "Non-2xx") || !regexp.MustCompile(`[1-9]\d* requests in`).MatchString(report) {
				t.Errorf("wrk saw failures:\n%s", report)
			}

			a.await(example.asleep)
			if example.name == "node" {
				socket, upgrade := a.openSocket(a.web, "/")
				Equal(t, "the WebSocket woke it from", upgrade.wokeFrom(), "suspended")
				a.wantEcho(socket)
			}
		})
	}
}
