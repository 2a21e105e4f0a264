//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

func TestAnAppBehindAWrapperGetsItsSignalOnceAndTimeToExit(t *testing.T) {
	const app = "./testapp testapp"
	for name, c := range map[string]struct{ command, needs string }{
		"sh":                           {`sh -c 'true && ` + app + ` && echo never'`, "sh"},
		"bash":                         {`bash -c 'true && ` + app + `; true'`, "bash"},
		"a trap on EXIT":               {`bash -c 'trap true EXIT; ` + app + `; true'`, "bash"},
		"a name that is all extension": {`sh -c 'ln -sf testapp .app && ./.app testapp && echo never'`, "sh"},
		"npm":                          {"npm start", "npm"},
		"a script that traps":          {`sh -c '` + app + ` & trap "kill -TERM $!" INT TERM; wait; wait'`, "sh"},
	} {
		for _, signal := range []string{"SIGINT", "SIGTERM"} {
			t.Run(name+" "+signal, func(t *testing.T) {
				FindProgram(t, c.needs)
				top := fmt.Sprintf("kill_signal = %q\nkill_timeout = '%s'", signal, Patience)
				a := newNode(t).newApp("wrapped", settings{top: top, env: "EXIT_DELAY = '300ms'\nnpm_config_update_notifier = 'false'\nnpm_config_offline = 'true'"})
				a.edit(fmt.Sprintf("%q", app), fmt.Sprintf("%q", c.command))
				WriteFiles(t, a.dir, map[string]string{"package.json": `{"scripts": {"start": "true && ` + app + `"}}`})
				a.rouse("deploy", a.dir)
				a.act(client.Stop)
				Equal(t, "signals", len(a.diary.Entries("signal"))+len(a.diary.Entries("again")), 1)
				Same(t, "how it ended", a.diary.Entries("exit"), []string{"in order"})
				Equal(t, "the shell went on", strings.Contains(a.output(), "stdout never"), false)
			})
		}
	}
}

func TestAWorkerThatCrashesSoonAfterItsStartFailsTheDeploy(t *testing.T) {
	a := newNode(t).newApp("worker", settings{worker: true})
	a.edit(`"./testapp testapp"`, `"sh -c 'sleep 2; exit 3'"`)
	a.node.fails("exited with code 3", "deploy", a.dir)
}

func TestASlowBootGetsNoAdviceUntilItsTimeout(t *testing.T) {
	const advice = "the app must listen on"
	a := newNode(t).newApp("slow", settings{env: "BIND_DELAY = '3500ms'"})
	output := a.rouse("deploy", a.dir)
	Contains(t, output, "nothing listens on port")
	Equal(t, "advice during the boot", strings.Contains(output, advice), false)
	Equal(t, "the state", a.machine().State, machine.Started)
	a.node.fails(advice, "deploy", a.dir, "--app", "slower", "--wait-timeout", "200ms")
}
