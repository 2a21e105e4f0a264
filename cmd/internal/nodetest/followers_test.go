package nodetest_test

import (
	"net/http"
	"strings"
	"testing"

	"rouse/internal/client"
	"rouse/internal/client/deploy"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

// schedule starts a follower, whose run lasts until the test ends it.
func (s shop) schedule(when machine.Schedule) api.Machine {
	config := deploy.FollowReleases(machine.Config{Schedule: when, Restart: machine.Restart{Policy: machine.RestartNo}})
	m, err := (&deploy.OneOff{Options: s.options, App: "shop", Name: "job", Config: config}).Start(s.t.Context())
	Check(s.t, err)
	return m
}

// onLine calls act for each line of progress.
type onLine func(line string)

func (act onLine) Write(p []byte) (int, error) {
	act(string(p))
	return len(p), nil
}

func TestADeployCutsNoRunOfAFollowerShort(t *testing.T) {
	s := startShop(t, 1)
	s.mustDeploy("shop:1", "")
	job := s.schedule("daily")

	update := api.MachineRequest{Config: &api.RequestConfig{Config: job.Config}, OnlyBetweenRuns: true}
	_, err := s.options.Client.UpdateMachine(t.Context(), "shop", job.ID, update)
	Equal(t, "the host refuses to end the run", client.HasStatus(err, http.StatusPreconditionFailed), true)

	s.options.Detach = true
	Contains(t, s.mustDeploy("shop:2", ""), "job is left to end its run: it keeps the old version")
	s.options.Detach = false
	Equal(t, "the version that runs", s.machine(job.ID).Version, job.Version)

	Check(t, s.options.Client.SetSecrets(t.Context(), "shop", map[string]*string{"SECRET": new("new")}))
	d, err := deploy.Rollback(t.Context(), s.options, "shop", 2)
	Check(t, err)
	d.Progress = onLine(func(line string) {
		if strings.Contains(line, "to end its run") {
			s.Driver.Exit(job.ID, 0)
		}
	})
	_, err = d.Run(t.Context())
	Check(t, err)
	Equal(t, "once the run has ended", s.summary(), "shop:2 started, shop:2 started, shop:2 stopped")
	Equal(t, "its secrets", s.machine(job.ID).SecretsDigest, s.machines()[0].SecretsDigest)

	_, err = s.deploy("crash:3", "")
	ErrorContains(t, err, "exited with code 7")
	Equal(t, "after a failed deploy", s.summary(), "shop:2 started, shop:2 started, shop:2 stopped")
}
