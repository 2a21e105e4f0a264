package nodetest_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"rouse/cmd/internal/health"
	"rouse/cmd/internal/node"
	"rouse/cmd/internal/nodetest"
	"rouse/internal/client"
	"rouse/internal/client/appconfig"
	"rouse/internal/client/deploy"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

// startMirrored is startStore with a relay between the nodes.
func startMirrored(t *testing.T, hosts int, rebuildAfter time.Duration) *store {
	return startStoreWith(t, nodetest.Setup{Nodes: hosts + 1, Relayed: true, Configure: func(c *node.Config) { c.RebuildAfter = rebuildAfter }})
}

// deploy returns what a deploy prints. more has the further lines of [mounts].
func (s *store) deploy(image, more string) string {
	s.t.Helper()
	output, err := s.tryDeploy(image, more)
	Check(s.t, err)
	return output
}

func (s *store) tryDeploy(image, more string) (string, error) {
	dir := s.t.TempDir()
	WriteFiles(s.t, dir, map[string]string{"rouse.toml": "app = 'db'\n[http_service]\n[mounts]\nsource = 'data'\ndestination = '/data'\n" + more})
	app, err := appconfig.Load(filepath.Join(dir, "rouse.toml"), appconfig.Overrides{})
	Check(s.t, err)
	var output strings.Builder
	d := deploy.Deploy{Options: deploy.Options{Client: s.edge.Client, Progress: &output}, App: app, Dir: dir, Image: image}
	_, err = d.Run(s.t.Context())
	return output.String(), err
}

func (s *store) machines() []api.Machine {
	machines, err := s.edge.Client.Machines(s.t.Context(), "db")
	Check(s.t, err)
	return machines
}

// awaitCovered returns the primary once its mirror is in sync, has the data, and has a standby like its machine.
func (s *store) awaitCovered() api.Volume {
	s.t.Helper()
	v := s.awaitOnly("has a mirror in sync, and a standby", func(v api.Volume) bool {
		machines := slices.DeleteFunc(s.machines(), func(m api.Machine) bool { return m.HostStatus != api.HostOK })
		return v.Mirroring.InSync && v.Machine != nil && len(machines) == 2 && machines[0].Config.Image == machines[1].Config.Image &&
			slices.ContainsFunc(machines, func(m api.Machine) bool {
				return m.State.Asleep() && slices.Contains(m.Config.Standbys, *v.Machine) && m.Host == v.Mirroring.Mirror.Node
			})
	})
	s.wantData(v)
	s.wantData(mirrorOf(v))
	return v
}

func mirrorOf(v api.Volume) api.Volume {
	return api.Volume{Volume: machine.Volume{ID: v.Mirroring.Mirror.ID, Host: v.Mirroring.Mirror.Node}}
}

func (s *store) awaitNoFilesOn(host string) {
	s.t.Helper()
	Eventually(s.t, host+" has no volume", func() bool {
		files, _ := filepath.Glob(filepath.Join(s.Named(host).Config.Dir, "volumes", "*"))
		return len(files) == 0
	})
}

func (s *store) awaitProblem(part string) {
	s.t.Helper()
	Eventually(s.t, "the status says "+part, func() bool {
		return slices.ContainsFunc(s.machines(), func(m api.Machine) bool {
			return strings.Contains(health.OfMachine("db", m, time.Now()).MirrorProblem, part)
		})
	})
}

func TestAVolumeGainsAMirrorInPlaceAndKeepsItUntilTold(t *testing.T) {
	s := startMirrored(t, 2, time.Hour)
	s.deploy("db:1", "")
	Contains(t, s.deploy("db:1", "copies = 2"), "has a mirror on", "in sync")
	v := s.awaitCovered()
	Equal(t, "the primary and the witness", v.ID+" "+v.Mirroring.Witness.Node, s.volume.ID+" "+s.edge.Name)
	Contains(t, s.deploy("db:2", ""), "has a mirror on")
	Equal(t, "the mirror after a deploy", s.awaitCovered().Mirroring.Mirror, v.Mirroring.Mirror)

	mirror := mirrorOf(v)
	_, err := s.edge.Client.TakeSnapshot(t.Context(), "db", mirror.ID)
	ErrorContains(t, err, "is only a mirror")
	_, err = s.edge.Client.PromoteVolume(t.Context(), "db", mirror.ID, true)
	ErrorContains(t, err, "is up on", "rouse volumes move")

	_, err = s.edge.Client.ExtendVolume(t.Context(), "db", v.ID, 2)
	Check(t, err)
	Eventually(t, "the mirror has grown", func() bool {
		info, err := os.Stat(s.path(mirror))
		return err == nil && info.Size() == 2<<30
	})
	s.awaitCovered()

	s.deploy("db:2", "copies = 1")
	s.awaitNoFilesOn(mirror.Host)
	s.awaitOnly("has one copy", func(v api.Volume) bool { return !v.IsMirrored() })
	Equal(t, "the machines", len(s.machines()), 1)
	s.deploy("db:2", "copies = 2")
	s.awaitCovered()
	Check(t, s.edge.Client.DeleteApp(t.Context(), "db"))
	s.awaitNoFilesOn(v.Host)
	s.awaitNoFilesOn(mirror.Host)
}

func TestAMirrorTakesOverAndTheOldPrimaryReturnsAsItsMirror(t *testing.T) {
	s := startMirrored(t, 2, time.Hour)
	s.deploy("db:1", "copies = 2")
	first := s.awaitCovered()
	taken := s.snapshot()
	Eventually(t, "the mirror knows of the snapshot", func() bool {
		return slices.ContainsFunc(s.machines(), func(m api.Machine) bool { return m.Config.IsStandby() && m.Volume.Snapshots.LastID == taken.ID })
	})
	heal := s.Named(first.Host).Isolate()
	successor := s.edge.Visit(t, "db", "/")
	second := s.awaitOnly("is the old mirror", func(v api.Volume) bool { return v.ID == first.Mirroring.Mirror.ID })
	Equal(t, "who answers, and the last snapshot", successor+" "+second.Snapshots.LastID, *second.Machine+" "+taken.ID)

	Eventually(t, "the old host is down", func() bool {
		return slices.ContainsFunc(s.machines(), func(m api.Machine) bool { return m.Deposed && m.HostStatus != api.HostOK })
	})
	Contains(t, s.deploy("db:2", "copies = 2"), "Warning: volume "+second.ID+" would not survive its host")
	heal()
	v := s.awaitCovered()
	Equal(t, "the primary, its machine and its mirror", fmt.Sprint(v.ID, *v.Machine, v.Mirroring.Mirror.ID), fmt.Sprint(second.ID, successor, first.ID))
}

func TestALostMirrorIsRebuiltAndItsHostDropsTheOldCopy(t *testing.T) {
	LongOnly(t)
	s := startMirrored(t, 3, time.Millisecond)
	s.deploy("db:1", "copies = 2")
	before := s.awaitCovered()
	lost := s.Named(before.Mirroring.Mirror.Node)
	lost.Stop()
	s.awaitOnly("has another mirror", func(v api.Volume) bool { return v.Mirroring.Mirror.Node != lost.Name })
	Equal(t, "the machine", *s.awaitCovered().Machine, *before.Machine)
	lost.Start()
	s.awaitNoFilesOn(lost.Name)
}

func TestAPrimaryThatHasLostItsVoteHandsOverAndIsReplaced(t *testing.T) {
	LongOnly(t)
	s := startMirrored(t, 2, time.Hour)
	s.deploy("db:1", "copies = 2")
	first := s.awaitCovered()
	host := s.Named(first.Host)
	host.Stop()
	Check(t, os.RemoveAll(filepath.Join(host.Config.Dir, "votes")))
	host.Start()
	s.awaitOnly("is the old mirror, with a new one", func(v api.Volume) bool {
		return v.ID == first.Mirroring.Mirror.ID && v.Mirroring.Mirror.ID != first.ID
	})
	s.awaitCovered()
}

func TestWithoutAMajorityNothingRunsUntilTheOwnerPromotes(t *testing.T) {
	LongOnly(t)
	s := startMirrored(t, 2, time.Hour)
	s.deploy("db:1", "copies = 2")
	first := s.awaitCovered()
	Check(t, s.edge.Client.Act(t.Context(), "db", *first.Machine, client.Stop))
	// The witness stays up, to be asked, and loses its vote.
	s.Named(first.Host).Stop()
	s.edge.Stop()
	Check(t, os.RemoveAll(filepath.Join(s.edge.Config.Dir, "votes")))
	s.edge.Start()
	mirror := mirrorOf(first)
	Eventually(t, "a promotion is refused for want of a majority", func() bool {
		_, err := s.edge.Client.PromoteVolume(t.Context(), "db", mirror.ID, false)
		Equal(t, "it has succeeded", err == nil, false)
		return strings.Contains(fmt.Sprint(err), "no majority")
	})
	promoted, err := s.edge.Client.PromoteVolume(t.Context(), "db", mirror.ID, true)
	Check(t, err)
	Equal(t, "who answers", s.edge.Visit(t, "db", "/"), *promoted.Machine)
	s.awaitProblem("its mirror on " + first.Host)
	s.Named(first.Host).Start()
	v := s.awaitCovered()
	Equal(t, "the primary and its mirror", v.ID+" "+v.Mirroring.Mirror.ID, mirror.ID+" "+first.ID)
	s.awaitOnly("has a new witness", func(v api.Volume) bool { return v.Mirroring.Witness != first.Mirroring.Witness })
}

func TestTheStatusSaysAtOnceHowToPromoteTheOnlyNodeThatIsLeft(t *testing.T) {
	LongOnly(t)
	s := startMirrored(t, 2, time.Hour)
	s.deploy("db:1", "copies = 2")
	v := s.awaitCovered()
	mirror := mirrorOf(v)
	s.edge.Stop() // the witness
	s.Named(v.Host).Stop()
	s.edge = s.Named(mirror.Host)
	s.awaitProblem("is down too. If " + v.Host + " is down, run `rouse volumes promote " + mirror.ID)
}

func TestADrainTakesBothCopiesOffAHostInTurn(t *testing.T) {
	s := startMirrored(t, 3, time.Hour)
	s.deploy("db:1", "copies = 2")
	first := s.awaitCovered()
	Check(t, s.edge.Client.Cordon(t.Context(), first.Host, true))
	var output strings.Builder
	Check(t, (&deploy.Evacuation{Options: deploy.Options{Client: s.edge.Client, Progress: &output}, Host: first.Host}).Run(t.Context()))
	Contains(t, output.String(), "is now "+first.Mirroring.Mirror.ID, "Requests were held", "The mirror of volume")
	s.awaitNoFilesOn(first.Host)
	v := s.awaitCovered()
	Equal(t, "who answers", s.edge.Visit(t, "db", "/"), *v.Machine)

	// While the machine runs, a stall of this process would rightly make the mirror take over.
	Check(t, s.edge.Client.Act(t.Context(), "db", *v.Machine, client.Stop))
	v = s.awaitCovered()
	_, err := s.edge.Client.MoveVolume(t.Context(), "db", v.Mirroring.Mirror.ID, "")
	ErrorContains(t, err, "gets no new mirror", "has the primary", "has the mirror now")
	Check(t, s.edge.Client.DestroyMachine(t.Context(), "db", *v.Machine, true))
	Eventually(t, "the standby has gone with the machine", func() bool { return len(s.machines()) == 0 })
	Check(t, s.edge.Client.DestroyVolume(t.Context(), "db", v.ID))
	s.awaitNoFilesOn(v.Mirroring.Mirror.Node)
}

func TestTheLastCopyIsNeitherPassedOverNorDestroyed(t *testing.T) {
	t.Parallel()
	FindProgram(t, "mke2fs")
	c := nodetest.Start(t, 2, nil)
	s := &store{t: t, Cluster: c, edge: c.Nodes[0]}
	s.deploy("db:1", "copies = 2")
	v := s.awaitOnly("is in sync", func(v api.Volume) bool { return v.Mirroring.InSync })
	mirror := mirrorOf(v)
	s.edge = s.Named(mirror.Host)
	s.Named(v.Host).Stop()
	s.awaitProblem("the volume has no witness")
	_, err := s.tryDeploy("db:2", "copies = 2")
	ErrorContains(t, err, "rouse volumes promote "+mirror.ID)
	Check(t, s.edge.Client.RemoveHost(t.Context(), v.Host))
	_, err = s.tryDeploy("db:2", "copies = 2")
	ErrorContains(t, err, "rouse volumes promote "+mirror.ID)
	ErrorContains(t, s.edge.Client.DestroyVolume(t.Context(), "db", mirror.ID), "may be the last copy")

	_, err = s.edge.Client.PromoteVolume(t.Context(), "db", mirror.ID, true)
	Check(t, err)
	s.deploy("db:2", "copies = 2")
	s.awaitOnly("is the old mirror", func(v api.Volume) bool { return v.ID == mirror.ID })
}

func TestADeploySaysWhatTooFewNodesCost(t *testing.T) {
	for hosts, want := range map[int]string{1: "it gets no new mirror", 2: "no third node to be its witness"} {
		t.Run(fmt.Sprint(hosts, " hosts"), func(t *testing.T) {
			t.Parallel()
			FindProgram(t, "mke2fs")
			c := nodetest.Start(t, hosts, nil)
			s := &store{t: t, Cluster: c, edge: c.Nodes[0]}
			Contains(t, s.deploy("db:1", "copies = 2"), "Warning", want)
			s.edge.Visit(t, "db", "/")
		})
	}
}
