//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
)

func coloured(colour string) settings {
	return settings{top: inAms, env: fmt.Sprintf("COLOUR = %q", colour)}
}

// wantColours compares the region and colour of each machine, sorted.
func (a *app) wantColours(want string) {
	a.t.Helper()
	var got []string
	for _, m := range a.machines() {
		got = append(got, m.Region+":"+m.Config.Env["COLOUR"])
		Equal(a.t, m.ID+" is cordoned", m.Cordoned, false)
	}
	Equal(a.t, "the machines", strings.Join(slices.Sorted(slices.Values(got)), " "), want)
}

func TestEveryStrategyCrossesRegionsUnderLoad(t *testing.T) {
	c := newCluster(t, "a ams", "s syd")
	a := c.nodes["a"].deploy("paint", coloured("red"))
	a.scale(2)
	a.scale(1, "--region", "syd")
	defer a.steadily(func(answer) {})()
	defer a.via(c.nodes["s"]).steadily(func(answer) {})()
	for _, strategy := range cluster.Strategies {
		before := a.machines()
		a.configure(coloured(string(strategy)))
		plan, _, _ := strings.Cut(a.rouse("deploy", a.dir, "--strategy", string(strategy)), "\nCreated")
		a.wantColours(fmt.Sprintf("ams:%s ams:%[1]s syd:%[1]s", strategy))
		kept := slices.ContainsFunc(a.machines(), func(m api.Machine) bool { return m.ID == before[0].ID })
		Equal(t, string(strategy)+" kept the machines", kept, strategy != cluster.BlueGreen)
		for _, m := range before {
			Contains(t, plan, m.ID)
		}
	}
}

func TestAFailureInOneRegionIsRolledBackInAll(t *testing.T) {
	c := newCluster(t, "a ams", "s syd")
	a := c.nodes["a"].deploy("paint", coloured("red"))
	a.scale(1, "--region", "syd")
	a.configure(coloured("blue"))
	WriteFiles(t, a.dir, map[string]string{"picky": "#!/bin/sh\n[ $FLY_REGION = ams ] && exec ./testapp testapp\necho not here\nexit 9\n"})
	a.edit("./testapp testapp", "./picky")
	for _, strategy := range []string{"rolling", "immediate", "canary", "bluegreen"} {
		stop := func() {}
		if strategy == "bluegreen" { // no visitor meets its new version
			stop = a.steadily(func(answer) {})
		}
		Contains(t, a.failDeploy("--strategy", strategy), "exited with code 9", "| not here")
		stop()
		a.wantColours("ams:red syd:red")
		Contains(t, a.get("/env").body, "COLOUR=red")
	}
	Equal(t, "failed releases", strings.Count(a.rouse("releases", a.name), " failed "), 4)
}

func TestABrokenCanaryTouchesNoMachine(t *testing.T) {
	a := newNode(t, "--region", "ams").deploy("paint", coloured("red"))
	defer a.steadily(func(got answer) { Equal(t, "a visitor's wait", got.wokeFrom(), "") })()
	a.configure(coloured("blue"))
	a.raise("crash")
	Contains(t, a.failDeploy("--strategy", "canary"), "crashing as told")
	a.wantColours("ams:red")
	Equal(t, "updates", len(a.events("update")), 0)
}

func TestADeployHoldsOthersOffAndCanBeRunAgainIfKilled(t *testing.T) {
	a := newNode(t, "--region", "ams").deploy("paint", coloured("red"))
	first := a.machine()
	defer a.steadily(func(answer) {})()
	a.configure(coloured("blue"))
	lower := a.raise("hold")
	slow := start(t, a.Rouse(t.Context(), "deploy", a.dir, "--strategy", "bluegreen"))
	slow.await("Created machine")
	Contains(t, run(t, 7, a.Rouse(t.Context(), "machine", "stop", first.ID)), "lease currently held by admin@local (a deploy)")
	Contains(t, run(t, 7, a.Rouse(t.Context(), "deploy", a.dir)), "another deploy is under way")

	Check(t, slow.Process.Kill())
	lower()
	Contains(t, a.rouse("deploy", a.dir), "which an interrupted deploy left on trial")
	a.wantColours("ams:blue")
	Contains(t, a.rouse("releases", a.name), "interrupted")
}

func TestTheReleaseCommandRunsFirstAndCanStopADeploy(t *testing.T) {
	migrating := func(colour, script string) settings {
		s := coloured(colour)
		s.top += fmt.Sprintf("deploy.release_command = %q\n", "sh -c '"+script+"'")
		return s
	}
	a := newNode(t, "--region", "ams").newApp("shop", migrating("red", `echo "boot migration" >> $DIARY; echo $COLOUR $RELEASE_COMMAND $KEY`))
	a.rouse("secrets", "set", "--app", a.name, "KEY=k")
	Contains(t, a.rouse("deploy", a.dir), "  | red 1 k\n")
	Equal(t, "the first to run", a.diary.Entries("boot")[0], "migration")

	a.configure(migrating("blue", "echo no such table >&2; exit 4"))
	Contains(t, a.failDeploy(), "  | no such table", "exited with code 4, and no machine was changed")
	s := migrating("blue", "sleep 1000")
	s.top += "deploy.release_command_timeout = '200ms'\n"
	a.configure(s)
	Contains(t, a.failDeploy(), "raise release_command_timeout")
	a.wantColours("ams:red")
	Equal(t, "updates", len(a.events("update")), 0)
}

func TestRollbacksWalkBackThroughCompleteReleases(t *testing.T) {
	a := newNode(t, "--region", "ams").deploy("paint", coloured("red"))
	rollBack := func(code int, version ...string) string {
		return run(t, code, a.Rouse(t.Context(), append([]string{"rollback", "--app", a.name}, version...)...))
	}
	Contains(t, rollBack(6), "no earlier release")
	a.configure(coloured("green"))
	a.rouse("deploy", a.dir, "--message", "go \x1b[32mgreen")
	a.configure(coloured("black"))
	lower := a.raise("crash")
	a.act(client.Stop)
	a.failDeploy()
	lower()
	a.configure(coloured("blue"))
	a.rouse("deploy", a.dir)

	Contains(t, rollBack(0), "rollback to v2")
	Contains(t, a.get("/env").body, "COLOUR=green")
	Contains(t, rollBack(0, "v1"), "Release v6")
	Contains(t, a.get("/env").body, "COLOUR=red")
	Contains(t, rollBack(6, "v9"), "no release v9")
	listed := a.rouse("releases", a.name)
	Contains(t, listed, "rollback to v1", "go green", "failed", "admin@local")
	Equal(t, "an escape is printed", strings.Contains(listed, "\x1b"), false)
}

func TestALeaseHoldsOffAChangeThatWasWaitingItsTurn(t *testing.T) {
	a := newNode(t).deploy("slow", settings{env: "EXIT_DELAY = '1h'", top: "kill_timeout = '2s'"})
	path := "/v1/apps/slow/machines/" + a.machine().ID
	stopping := background(func() answer { return a.call(http.MethodPost, path+"/stop", "") })
	Eventually(t, "the stop is under way", func() bool { return len(a.diary.Entries("signal")) == 1 })
	destroying := background(func() answer { return a.call(http.MethodDelete, path+"?force=true", "") })
	a.call(http.MethodGet, path+"/wait?state=suspended&timeout=1", "")
	lease := decode[api.Lease](t, a.call(http.MethodPost, path+"/lease", "").body)
	a.ok(stopping())
	if lease.Data.Nonce != "" { // unless this test was slower than the stop
		Equal(t, "the destroy", destroying().status, http.StatusConflict)
	}
}

func TestAnInterruptLetsTheReleaseCommandFinishAndARollbackWaitsForIt(t *testing.T) {
	a := newNode(t, "--region", "ams").deploy("shop", coloured("red"))
	s := coloured("blue")
	s.top += `deploy.release_command = "sh -c 'echo begun; while [ -e $HOLD_FILE ]; do sleep 0.02; done; echo migrated all >> $DIARY'"`
	a.configure(s)
	lower := a.raise("hold")
	deploy := start(t, a.Rouse(t.Context(), "deploy", a.dir))
	deploy.await(`\| begun`)
	Check(t, deploy.Process.Signal(os.Interrupt))
	deploy.await("(?s)runs on.*interrupted")
	rollback := start(t, a.Rouse(t.Context(), "rollback", "v1", "--app", a.name))
	rollback.await("Waiting for the release command")
	lower()
	Check(t, rollback.Wait())
	Equal(t, "migrations", len(a.diary.Entries("migrated")), 1)
}
