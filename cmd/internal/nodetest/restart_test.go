package nodetest_test

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"rouse/cmd/internal/nodetest"
	"rouse/hostd/hostdtest"
	"rouse/internal/client"
	"rouse/internal/client/deploy"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

func (s shop) restart() (progress string, err error) {
	var output strings.Builder
	options := s.options
	options.Progress = &output
	err = deploy.Restart(s.t.Context(), options, "shop")
	return output.String(), err
}

func (s shop) machine(id string) api.Machine {
	m, err := s.options.Client.Machine(s.t.Context(), "shop", id)
	Check(s.t, err)
	return m
}

func restartsOf(m api.Machine) int {
	return len(slices.DeleteFunc(m.Events, func(e machine.Event) bool { return e.Type != "restart" }))
}

func TestARestartLeavesEachMachineAsAwakeAsItWas(t *testing.T) {
	s := startShop(t, 2)
	s.mustDeploy("shop:1", "")
	Check(t, (&deploy.Scale{Options: s.options, App: "shop", Count: 3}).Run(t.Context()))
	owned := slices.DeleteFunc(s.machines(), func(m api.Machine) bool { return m.Config.IsStandby() })
	Check(t, s.options.Client.Act(t.Context(), "shop", owned[1].ID, client.Suspend))
	Check(t, s.options.Client.Act(t.Context(), "shop", owned[2].ID, client.Stop))
	job := s.schedule("daily")
	Check(t, s.options.Client.SetSecrets(t.Context(), "shop", map[string]*string{"SECRET": new("staged")}))

	progress, err := s.restart()
	Check(t, err)
	Contains(t, progress, "Created the cover", "stays stopped")
	Equal(t, "the machines", s.summary(), "shop:1 standby, shop:1 started, shop:1 started, shop:1 stopped, shop:1 suspended")
	for _, m := range s.machines() {
		m = s.machine(m.ID)
		want := map[string]int{owned[0].ID: 1, owned[1].ID: 1}[m.ID]
		Equal(t, "the restarts of "+m.Name, restartsOf(m), want)
		Equal(t, "the secrets of "+m.Name, m.SecretsDigest, job.SecretsDigest)
		Equal(t, "a standby is awake", m.Config.IsStandby() && !m.State.Asleep(), false)
	}
}

func TestARestartStopsAtAMachineThatFailsAndLaterRevivesIt(t *testing.T) {
	t.Parallel()
	var broken atomic.Bool
	c := nodetest.Start(t, 1, func(*machine.Spec) hostdtest.Behavior {
		return hostdtest.Behavior{ExitAtOnce: broken.Load(), ExitCode: 7, BootTime: 50 * time.Millisecond}
	})
	s := shop{Cluster: c, t: t, options: deploy.Options{Client: c.Nodes[0].Client}}
	s.mustDeploy("shop:1", "[wake]\nstandby = false\n[[restart]]\npolicy = 'never'\n[[http_service.checks]]\npath = '/'")

	broken.Store(true)
	progress, err := s.restart()
	ErrorContains(t, err, "exited with code 7", "has stopped here")
	Equal(t, "an app that promises one copy had a cover", strings.Contains(progress, "cover"), false)
	Equal(t, "the machines", s.summary(), "shop:1 failed, shop:1 started")

	broken.Store(false)
	_, err = s.restart()
	Check(t, err)
	for _, m := range s.machines() {
		Equal(t, "an answer from "+m.Name, len(m.Checks) > 0 && machine.FailingCheck(m.Checks) == nil, true)
	}
}

func TestADeployFromAReleaseThatIsNoLongerCurrentIsRefused(t *testing.T) {
	s := startShop(t, 1)
	s.mustDeploy("shop:1", "")
	resize, err := (&deploy.Resize{Options: s.options, App: "shop", MemoryMB: 512}).Plan(t.Context())
	Check(t, err)
	s.mustDeploy("shop:2", "")
	_, err = resize.Run(t.Context())
	ErrorContains(t, err, "has made release v2 meanwhile")
	Equal(t, "the machines", s.summary(), "shop:2 started, shop:2 started")
}
