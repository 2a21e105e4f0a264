//go:build linux

package e2e

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/lab/visitor"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

// newSecureNode returns a node that takes all versions of HTTP, with a certificate of a private authority.
func newSecureNode(t *testing.T) (*node, SelfSigned) {
	n := newNode(t, "--https", "127.0.0.1:0", "--http3", "--acme-ca", "https://127.0.0.1:1/")
	return n, n.importCertificate("*.localhost")
}

func TestALoadTestAimsAtAnOwnersAppWithNoToken(t *testing.T) {
	n, own := newSecureNode(t)
	n.deploy("shop", settings{})
	noToken := []string{"ROUSE_API=" + n.API, "ROUSE_TOKEN="}
	for _, protocol := range []string{"1.1", "2", "3"} {
		line := "warm --app shop --path / --ramp 100ms:199 --target https://" + n.HTTPS + " --ca-file " + own.CertFile + " --http " + protocol
		loadtest(t, noToken, line, "status_200=10", "stage5.p95>0")
	}
	Contains(t, run(t, 1, command(t, noToken, "loadtest", "warm", "--app", "shoq", "--duration", "1h", "--target", "http://"+n.HTTP)), "no public app at shoq.localhost")
}

func TestALoadTestThatDeploysNamesLeftoversAndFailsAtOnceForABadTarget(t *testing.T) {
	LongOnly(t)
	n, own := newSecureNode(t)
	admin := []string{"ROUSE_API=" + n.API, "ROUSE_TOKEN=" + n.Token}
	n.rouse("apps", "create", "loadtest-abcdef-0")
	line := "warm --rate 50 --duration 100ms --target https://" + n.HTTPS
	Contains(t, loadtest(t, admin, line+" --ca-file "+own.CertFile, "requests=5"), "has left loadtest-abcdef-0")
	Contains(t, run(t, 1, command(t, admin, strings.Fields("loadtest "+line)...)), "no trusted certificate")
	Contains(t, run(t, 1, command(t, admin, "loadtest", "churn", "--target", "http://"+freeAddr(t))), "connection refused")
	Equal(t, "the apps that are left", n.sql("SELECT name FROM apps ORDER BY 1"), "loadtest-abcdef-0")
}

func TestMeasuringAnAppsWakesLeavesItAsItWas(t *testing.T) {
	n := newNode(t)
	n.deploy("shop", settings{service: suspends, wake: "idle = '1h'\nrules = [{ path = '/probe', always = true }]\n"})
	token := strings.TrimSpace(n.output(nil, "tokens", "create", "deploy", "--app", "shop"))
	env := []string{"ROUSE_API=" + n.API, "ROUSE_TOKEN=" + token}
	line := "cold --app shop --target http://" + n.HTTP
	cold := func(flags string) *exec.Cmd { return command(t, env, strings.Fields("loadtest "+line+" "+flags)...) }
	machineNow := func() api.Machine {
		machines, err := n.Client.Machines(t.Context(), "shop")
		Check(t, err)
		return machines[0]
	}

	Check(t, n.Client.Act(t.Context(), "shop", machineNow().ID, client.Suspend))
	figuresOf(t, loadtest(t, env, line+" --rounds 1")).haveSamples(1, "running suspended stopped")
	Equal(t, "the state after a run", machineNow().State, machine.Suspended)

	Check(t, n.Client.Act(t.Context(), "shop", machineNow().ID, client.Start))
	interrupted := cold("--rounds 1000 --from stopped")
	Check(t, interrupted.Start())
	Eventually(t, "the run has stopped the app", func() bool { return machineNow().State == machine.Stopped })
	Check(t, interrupted.Process.Signal(os.Interrupt))
	Equal(t, "the interrupted run failed", interrupted.Wait() != nil, true)
	Equal(t, "the state after Ctrl-C", machineNow().State, machine.Started)

	Contains(t, run(t, 1, cold("--path /probe")), "the edge answers GET shop.localhost/probe itself")

	ctx, stopVisits := context.WithCancel(t.Context())
	var visits sync.WaitGroup
	visits.Go(func() {
		for tasks.Pause(ctx, 20*time.Millisecond) {
			_, _ = visitor.Get(ctx, n.HTTP, "shop.localhost", "/")
		}
	})
	Contains(t, run(t, 1, cold("")), "something else keeps it awake")
	stopVisits()
	visits.Wait()
	Equal(t, "the state beside other traffic", machineNow().State, machine.Started)
}

func TestMeasuringWakesTimesAWarmStandbysAnswerForASlowBoot(t *testing.T) {
	LongOnly(t)
	n := newCluster(t, "a ams", "b ams").nodes["a"]
	n.deploy("shop", settings{env: "BIND_DELAY = '1500ms'", standby: true, service: suspends, wake: "idle = '1h'\nstandby = 'warm'\n"})
	env := []string{"ROUSE_API=" + n.API, "ROUSE_TOKEN=" + n.Token}
	result := loadtest(t, env, "cold --rounds 2 --app shop --target http://"+n.HTTP)
	figuresOf(t, result).haveSamples(2, "running suspended stopped")
	Contains(t, result, "the warm standby of shop answered 2 of the requests")
}
