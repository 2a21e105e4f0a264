//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

func TestARequestInTheMiddleOfAnUpdateSeesTheNewVersion(t *testing.T) {
	a := newNode(t).deploy("paint", settings{env: "COLOUR = 'red'\nEXIT_DELAY = '300ms'"})
	a.act(client.Suspend)
	a.configure(settings{env: "COLOUR = 'blue'"})
	lower := a.raise("hold")
	deployed := make(chan error, 1)
	go func() { deployed <- a.Deploy(t.Context(), a.dir) }()
	Eventually(t, "the old version is on its way out", func() bool { return len(a.diary.Entries("signal")) == 1 })
	held := background(func() answer { return a.get("/env") })
	a.awaitGate("held", 1)
	lower()
	Contains(t, held().body, "COLOUR=blue")
	Check(t, <-deployed)
}

func TestABrokenDeployFailsAtOnceAndIsRolledBack(t *testing.T) {
	a := newNode(t).deploy("paint", settings{env: "COLOUR = 'red'"})
	a.act(client.Suspend)
	for want, script := range map[string]string{
		"exited with code 7\n  | no database": "#!/bin/sh\necho no database\nexit 7\n",
		"exited with code 0":                  "#!/bin/sh\n",
		"nothing listens on port":             "#!/bin/sh\nexec sleep 1000\n",
		"is not a program":                    "text",
	} {
		a.configure(settings{env: "COLOUR = 'blue'"})
		Check(t, os.Remove(filepath.Join(a.dir, "testapp")))
		WriteFiles(t, a.dir, map[string]string{"testapp": script})
		timeout := "30s"
		if strings.Contains(script, "sleep") {
			timeout = "1s"
		}
		ErrorContains(t, a.Deploy(t.Context(), a.dir, "--wait-timeout", timeout), "exit status 1", want, "previous version back")
		Contains(t, a.get("/env").body, "COLOUR=red")
	}
}

func TestAnInterruptedDeployIsRolledBack(t *testing.T) {
	a := newNode(t).deploy("paint", settings{env: "COLOUR = 'red'\nEXIT_DELAY = '1s'"})
	a.configure(settings{env: "COLOUR = 'blue'\nBIND_DELAY = '1h'"})
	deploy := start(t, a.Rouse(t.Context(), "deploy", a.dir))
	Eventually(t, "the update is under way", func() bool { return len(a.diary.Entries("signal")) == 1 })
	Check(t, deploy.Process.Signal(os.Interrupt))
	deploy.await("the deploy was interrupted")
	Contains(t, a.get("/env").body, "COLOUR=red")
}

func TestADeployThatHasLostItsLeaseLeavesTheMachineToTheNext(t *testing.T) {
	a := newNode(t).deploy("paint", settings{})
	a.configure(settings{env: "BIND_DELAY = '1h'"})
	slow := start(t, a.Rouse(t.Context(), "deploy", a.dir))
	Eventually(t, "the slow version has booted", func() bool { return len(a.diary.Entries("boot")) == 2 })
	Check(t, slow.Process.Signal(syscall.SIGSTOP)) // as when a laptop's lid is shut
	id := a.machine().ID
	lease := decode[api.Lease](t, a.call(http.MethodGet, "/v1/apps/paint/machines/"+id+"/lease", "").body)
	Check(t, a.Client.WithNonce(lease.Data.Nonce).EndLease(t.Context(), a.name, id))
	a.configure(settings{env: "COLOUR = 'blue'"})
	a.rouse("deploy", a.dir)
	Check(t, slow.Process.Signal(syscall.SIGCONT))
	slow.await("has replaced this one on machine")
	Contains(t, a.get("/env").body, "COLOUR=blue")
}

func TestFirstDeploysAtOnceMakeOneMachine(t *testing.T) {
	detectRaces(t)
	a := newNode(t).newApp("raced", settings{})
	_, err := a.Client.CreateApp(t.Context(), a.name)
	Check(t, err)
	var deploys sync.WaitGroup
	for range 4 {
		deploys.Go(func() { _ = a.Deploy(t.Context(), a.dir) }) // the losers say so
	}
	deploys.Wait()
	Equal(t, "machines", len(a.machines()), 1)
	a.get("/")
}

// steadily sends GETs and POSTs until the returned function is called.
func (a *app) steadily(check func(answer)) (stop func()) {
	var stopping atomic.Bool
	var sent atomic.Int64
	var senders sync.WaitGroup
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		senders.Go(func() {
			for i := 0; i < 100_000 && !stopping.Load() && !a.t.Failed(); i++ {
				check(a.ok(a.request(method, "/silent?for=2ms", nil)))
				sent.Add(1)
			}
		})
	}
	stop = func() {
		stopping.Store(true)
		senders.Wait()
	}
	a.t.Cleanup(stop)
	Eventually(a.t, "traffic flows", func() bool { return sent.Load() > 2 })
	return stop
}

func TestADeployUnderLoadFailsNoRequest(t *testing.T) {
	detectRaces(t)
	a := newNode(t).deploy("live", settings{})
	defer a.steadily(func(answer) {})()
	for version := range 5 {
		a.configure(settings{env: fmt.Sprint("VERSION = ", version)})
		a.rouse("deploy", a.dir)
		Contains(t, a.get("/env").body, fmt.Sprint("VERSION=", version))
	}
}

func TestOtherAppsChangesDoNotDisturbASteadyOne(t *testing.T) {
	n := newNode(t)
	steady := n.deploy("steady", settings{})
	defer steady.steadily(func(got answer) { Equal(t, "the steady app's wait", got.wokeFrom(), "") })()
	for i := range 4 {
		other := n.deploy(fmt.Sprint("other-", i), settings{top: "unknown_key = 1"})
		other.get("/")
		other.configure(settings{service: suspends})
		n.rouse("deploy", other.dir)
		path := "/v1/apps/" + other.name + "/machines/" + other.machine().ID
		Equal(t, "an invalid update", n.call("POST", path, `{"config":{"services":[{"autostop":7}],"novel":1}}`).status, 400)
		Check(t, n.Client.DeleteApp(t.Context(), other.name))
		Equal(t, "a deleted app", other.request(http.MethodGet, "/", nil).status, 404)
	}
}

func TestProcessGroupsComeAndGo(t *testing.T) {
	a := newNode(t, "--region", "ams").newApp("groups", settings{})
	deploy := func(extra string) error {
		WriteFiles(t, a.dir, map[string]string{"rouse.toml": "app = 'groups'\n[http_service]\n[processes]\napp = './testapp testapp'\n" + extra})
		return a.Deploy(t.Context(), a.dir, "--region", "ams")
	}
	ErrorContains(t, a.Deploy(t.Context(), a.dir, "--region", "syd"), `no host is in region "syd"`, "ams", "primary_region")
	Check(t, deploy("jobs = 'sleep 1000'"))
	jobs := a.machines()[1]
	Equal(t, "the second group", jobs.Config.Metadata[machine.MetadataProcessGroup], "jobs")
	Equal(t, "it takes requests", jobs.Config.Service() != nil, false)
	Contains(t, a.get("/env").body, "FLY_PROCESS_GROUP=app", "PRIMARY_REGION=ams")
	ErrorContains(t, a.Deploy(t.Context(), a.dir, "--region", "syd"), `no host is in region "syd"`)
	Equal(t, "updates by a deploy that was refused", len(a.events("update")), 0)
	Check(t, deploy(""))
	Equal(t, "machines", len(a.machines()), 1)
}
