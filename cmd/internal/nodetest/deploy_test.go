package nodetest_test

import (
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"rouse/cmd/internal/nodetest"
	"rouse/hostd/hostdtest"
	"rouse/internal/client/appconfig"
	"rouse/internal/client/deploy"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// These tests run package deploy against whole nodes. They cannot stand beside it, since only cmd
// may import a node.

// shop is a cluster on which an image named "crash" exits at once, as does a release command.
// Any other image serves.
type shop struct {
	*nodetest.Cluster
	t       *testing.T
	options deploy.Options
}

func startShop(t *testing.T, nodes int) shop {
	t.Parallel()
	c := nodetest.Start(t, nodes, func(spec *machine.Spec) hostdtest.Behavior {
		switch {
		case strings.HasPrefix(spec.Config.Image, "crash"):
			return hostdtest.Behavior{Output: []string{"it went wrong"}, ExitAtOnce: true, ExitCode: 7}
		case spec.Config.Env["RELEASE_COMMAND"] != "":
			return hostdtest.Behavior{Output: []string{"migrated"}, ExitAtOnce: true}
		}
		return hostdtest.Behavior{}
	})
	return shop{Cluster: c, t: t, options: deploy.Options{Client: c.Nodes[0].Client, Progress: io.Discard}}
}

// deploy deploys an image with two machines. settings are the lines of the [deploy] table.
func (s shop) deploy(image, settings string) (progress string, err error) {
	dir := s.t.TempDir()
	config := "app = 'shop'\n[http_service]\nmin_machines_running = 2\n[deploy]\n" + settings
	WriteFiles(s.t, dir, map[string]string{"rouse.toml": config})
	app, err := appconfig.Load(filepath.Join(dir, "rouse.toml"), appconfig.Overrides{})
	Check(s.t, err)
	var output strings.Builder
	d := deploy.Deploy{Options: s.options, App: app, Dir: dir, Image: image}
	d.Progress = &output
	_, err = d.Run(s.t.Context())
	return output.String(), err
}

func (s shop) mustDeploy(image, settings string) string {
	s.t.Helper()
	progress, err := s.deploy(image, settings)
	Check(s.t, err)
	return progress
}

func (s shop) machines() []api.Machine {
	machines, err := s.options.Client.Machines(s.t.Context(), "shop")
	Check(s.t, err)
	return machines
}

// summary returns each machine's image and role, sorted.
func (s shop) summary() string {
	var lines []string
	for _, m := range s.machines() {
		role := string(m.State)
		switch {
		case m.Config.IsStandby():
			role = "standby"
		case m.Cordoned:
			role = "cordoned"
		}
		image, _, _ := strings.Cut(m.Config.Image, "@")
		lines = append(lines, image+" "+role)
	}
	slices.Sort(lines)
	return strings.Join(lines, ", ")
}

func (s shop) releaseStatuses() (statuses []cluster.ReleaseStatus) {
	releases, err := s.options.Client.Releases(s.t.Context(), "shop")
	Check(s.t, err)
	for _, release := range slices.Backward(releases) {
		statuses = append(statuses, release.Status)
	}
	return statuses
}

func TestEachStrategyReplacesAVersionOrKeepsIt(t *testing.T) {
	for strategy, keepsMachines := range map[string]bool{"rolling": true, "immediate": true, "canary": true, "bluegreen": false} {
		t.Run(strategy, func(t *testing.T) {
			s := startShop(t, 1)
			settings := "strategy = '" + strategy + "'"
			s.mustDeploy("shop:1", settings)
			first := s.machines()[0].ID

			_, err := s.deploy("crash:2", settings)
			ErrorContains(t, err, "exited with code 7", "| it went wrong")
			Equal(t, "after the failed deploy", s.summary(), "shop:1 started, shop:1 started")

			s.mustDeploy("shop:3", settings)
			Equal(t, "after the good deploy", s.summary(), "shop:3 started, shop:3 started")
			Equal(t, "the first machine is kept", s.machines()[0].ID == first, keepsMachines)
			Same(t, "the releases", s.releaseStatuses(), []cluster.ReleaseStatus{"complete", "failed", "complete"})
		})
	}
}

func TestARollbackSkipsFailedReleases(t *testing.T) {
	s := startShop(t, 1)
	s.mustDeploy("shop:1", "")
	_, err := s.deploy("crash:2", "")
	ErrorContains(t, err, "exited with code 7")
	s.mustDeploy("shop:3", "")

	rollback, err := deploy.Rollback(t.Context(), s.options, "shop", 0)
	Check(t, err)
	_, err = rollback.Run(t.Context())
	Check(t, err)
	Equal(t, "the machines", s.summary(), "shop:1 started, shop:1 started")
}

func TestAFailedReleaseCommandChangesNoMachine(t *testing.T) {
	s := startShop(t, 1)
	const settings = "release_command = './migrate'"
	Contains(t, s.mustDeploy("shop:1", settings), "| migrated")
	before := s.machines()

	progress, err := s.deploy("crash:2", settings)
	ErrorContains(t, err, "the release command exited with code 7")
	Contains(t, progress, "| it went wrong")
	after := s.machines()
	Equal(t, "the number of machines", len(after), 2)
	Equal(t, "the first machine's version", after[0].Version, before[0].Version)
}

func TestTheStandbyFollowsDeploysAndScaling(t *testing.T) {
	s := startShop(t, 3)
	s.mustDeploy("shop:1", "")
	s.mustDeploy("shop:2", "")
	Equal(t, "after two deploys", s.summary(), "shop:2 standby, shop:2 started, shop:2 started")

	Check(t, (&deploy.Scale{Options: s.options, App: "shop", Count: 1}).Run(t.Context()))
	Equal(t, "after scaling to one", s.summary(), "shop:2 standby, shop:2 started")
	machines := s.machines()
	Same(t, "what the standby watches", machines[1].Config.Standbys, []string{machines[0].ID})
	Check(t, (&deploy.Scale{Options: s.options, App: "shop", Count: 0}).Run(t.Context()))
	Equal(t, "after scaling to zero", s.summary(), "")
}

func TestSecretsReachMachinesOnlyWhenDeployed(t *testing.T) {
	s := startShop(t, 1)
	s.mustDeploy("shop:1", "")
	Check(t, s.options.Client.SetSecrets(t.Context(), "shop", map[string]*string{"SECRET": new("staged")}))
	Check(t, (&deploy.Scale{Options: s.options, App: "shop", Count: 3}).Run(t.Context()))
	for _, m := range s.machines() {
		Equal(t, "a machine's secrets while they are staged", m.SecretsDigest, "")
	}
	Check(t, deploy.Secrets(t.Context(), s.options, "shop"))
	Contains(t, s.Nodes[0].Visit(t, "shop", "/env"), "SECRET=staged")
}

func TestAnEvacuatedHostKeepsNoMachine(t *testing.T) {
	s := startShop(t, 3)
	s.mustDeploy("shop:1", "")
	host := s.machines()[0].Host
	Check(t, s.options.Client.Cordon(t.Context(), host, true))
	Check(t, (&deploy.Evacuation{Options: s.options, Host: host}).Run(t.Context()))

	Equal(t, "the machines", s.summary(), "shop:1 standby, shop:1 started, shop:1 started")
	for _, m := range s.machines() {
		if m.Host == host {
			t.Errorf("machine %s is still on %s", m.Name, host)
		}
	}
}
