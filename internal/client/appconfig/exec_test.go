package appconfig

import (
	"fmt"
	"strings"
	"testing"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

func TestExecChecksAreReadWhereverChecksAre(t *testing.T) {
	const service = "[[services]]\nports = [{ port = 5432 }]\n"
	want := machine.Check{Type: "exec", Command: []string{"pg_isready", "-d", "my shop"}}
	for _, command := range []string{`["pg_isready", "-d", "my shop"]`, `"pg_isready -d 'my shop'"`} {
		keys := "\ntype = 'exec'\ncommand = " + command
		for _, table := range []string{"[[http_service.checks]]", service + "[[services.tcp_checks]]", service + "[[services.checks]]"} {
			app, err := load(t, minimal+table+keys)
			Check(t, err)
			Same(t, table, app.Groups[0].Config.Services[0].Checks, []machine.Check{want})
			Equal(t, "warnings", strings.Join(app.Warnings, "\n"), "")
		}
		app, err := load(t, minimal+"[checks.ready]"+keys) // with no service, and no port
		Check(t, err)
		Same(t, "the named check", app.Groups[0].Config.Checks["ready"], want)
		Contains(t, fmt.Sprint(app.Explain()), "ready: the command pg_isready -d 'my shop' every 15s")
	}
	_, err := load(t, minimal+"[checks.ready]\ntype = 'exec'")
	ErrorContains(t, err, "fly.toml:4:", "needs a command")
}

func TestMetricsAndTheConsoleCommandReachTheirGroups(t *testing.T) {
	const groups = "app = 'a'\nconsole_command = 'bin/rails console'\nprocesses = { app = './a', jobs = './b' }\n"
	for text, want := range map[string][2]*machine.Metrics{
		"[metrics]\nport = 9091\npath = '/m'":                                    {{Port: 9091, Path: "/m"}, nil},
		"[metric]\nport = '9091'":                                                {{Port: 9091}, nil},
		"[experimental]\nmetrics_port = 9091\nmetrics_path = '/m'":               {{Port: 9091, Path: "/m"}, nil},
		"[[metrics]]\nport = 1\n[[metrics]]\nport = 2\nprocesses = ['jobs']":     {{Port: 1}, {Port: 2}},
		"[metrics]\npath = '/m'\nhttps = false\n[http_service]\nprocesses='app'": {{Path: "/m"}, nil},
	} {
		app, err := load(t, groups+text)
		Check(t, err)
		Same(t, text, [2]*machine.Metrics{app.Groups[0].Config.Metrics, app.Groups[1].Config.Metrics}, want)
		Same(t, "the console", app.Groups[1].Config.ConsoleCommand, []string{"bin/rails", "console"})
		Equal(t, "warnings", strings.Join(app.Warnings, "\n"), "")
		Contains(t, fmt.Sprint(app.Explain()), "Metrics", "bin/rails console")
	}
}

func TestMistakesInKeysThatWereOnceIgnoredOnlyWarn(t *testing.T) {
	for text, want := range map[string]string{
		"console_command = \"sh -c 'x\"":                        "quote that is not closed",
		"metrics = 9091":                                        "must be a table",
		"[metrics]\nport = 70000":                               "not a whole number",
		"[metrics]\nport = 1\npath = 'metrics'":                 "write it like /metrics",
		"[metrics]\nport = 1\nhttps = true":                     "without TLS",
		"[metrics]\nport = 1\nprocesses = ['web']":              `"web" is not in [processes]`,
		"[metrics]\npath = '/m'":                                "need a port",
		"[metrics]\nport = 0\n[metric]\nport = 0":               "the same as metrics",
		"[checks.a]\ntype = 'tcp'\nport = 1\ncommand = 'x'":     `type = "exec"`,
		"[[services]]\nports.port = 1\nchecks = [{ path = 5 }]": "http_checks",
	} {
		app, err := load(t, "app = 'a'\n"+text)
		Check(t, err)
		Contains(t, strings.Join(app.Warnings, "\n"), want)
		config := app.Groups[0].Config
		Equal(t, "nothing is taken from "+text, config.Metrics == nil && config.ConsoleCommand == nil, true)
	}
}
