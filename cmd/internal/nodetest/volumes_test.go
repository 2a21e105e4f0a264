package nodetest_test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"rouse/cmd/internal/nodetest"
	"rouse/hostd/hostdtest"
	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// store is the app "db", with one volume. Its files are real, and its machines are fakes, which write nothing.
type store struct {
	*nodetest.Cluster
	t *testing.T
	// edge is a node that is cordoned, and so has no volume and keeps no snapshot.
	edge   *nodetest.Node
	volume api.Volume
	// While copyUnready or copyCrashes is set, that is how a machine with any other volume behaves.
	copyUnready, copyCrashes atomic.Bool
	usage                    atomic.Pointer[machine.VolumeUsage]
	original                 atomic.Pointer[string]
}

// markAt is an offset that a new file system does not use.
const markAt = 700 << 20

func startStore(t *testing.T, hosts int) *store {
	return startStoreWith(t, nodetest.Setup{Nodes: hosts + 1})
}

func startStoreWith(t *testing.T, setup nodetest.Setup) *store {
	t.Parallel()
	FindProgram(t, "mke2fs")
	s := &store{t: t}
	s.usage.Store(&machine.VolumeUsage{})
	setup.BehaviorOf = s.behaviorOf
	s.Cluster = nodetest.StartWith(t, setup)
	s.edge = s.Nodes[0]
	Check(t, s.edge.Client.Cordon(t.Context(), s.edge.Name, true))
	_, err := s.edge.Client.CreateApp(t.Context(), "db")
	Check(t, err)
	for _, n := range s.Nodes {
		Eventually(t, n.Name+" has heard of the app, and so of the cordon", func() bool {
			_, err := n.Client.App(t.Context(), "db")
			return err == nil
		})
	}
	s.volume, err = s.edge.Client.CreateVolume(t.Context(), "db", api.VolumeRequest{Name: "data", SizeGB: 1})
	Check(t, err)
	s.original.Store(&s.volume.ID)
	file, err := os.OpenFile(s.path(s.volume), os.O_WRONLY, 0)
	Check(t, err)
	_, err = file.WriteAt([]byte("the data"), markAt)
	Check(t, err)
	Check(t, file.Close())
	return s
}

func (s *store) behaviorOf(spec *machine.Spec) hostdtest.Behavior {
	isCopy := spec.Config.Mount().Volume != *s.original.Load()
	return hostdtest.Behavior{
		ExitAtOnce: isCopy && s.copyCrashes.Load(),
		ExitCode:   3,
		Usage:      machine.Usage{Volume: *s.usage.Load()},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if isCopy && s.copyUnready.Load() {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			fmt.Fprint(w, spec.ID)
		}),
	}
}

func (s *store) path(v api.Volume) string {
	return filepath.Join(s.Named(v.Host).Config.Dir, "volumes", v.ID+".ext4")
}

func (s *store) wantData(v api.Volume) {
	s.t.Helper()
	file, err := os.Open(s.path(v))
	Check(s.t, err)
	defer file.Close()
	got := make([]byte, len("the data"))
	_, err = file.ReadAt(got, markAt)
	Check(s.t, err)
	Equal(s.t, "what "+v.ID+" holds", string(got), "the data")
}

func (s *store) launch(mount machine.Mount) api.Machine {
	s.t.Helper()
	mount.Volume = s.volume.ID
	mount.Path = "/data"
	service := machine.Service{Checks: []machine.Check{{Type: "http"}}}
	config := machine.Config{Image: "db:1", Services: []machine.Service{service}, Mounts: []machine.Mount{mount}}
	m, err := s.edge.Client.CreateMachine(s.t.Context(), "db", api.MachineRequest{Name: "primary", Config: &api.RequestConfig{Config: config}})
	Check(s.t, err)
	Equal(s.t, "who answers", s.edge.Visit(s.t, "db", "/"), m.ID)
	return m
}

func (s *store) volumes() []api.Volume {
	volumes, err := s.edge.Client.Volumes(s.t.Context(), "db")
	Check(s.t, err)
	return volumes
}

// awaitOnly returns the app's volume, once there is only one and it satisfies holds.
func (s *store) awaitOnly(what string, holds func(api.Volume) bool) (v api.Volume) {
	s.t.Helper()
	Eventually(s.t, "the only volume "+what, func() bool {
		volumes := s.volumes()
		if len(volumes) == 1 {
			v = volumes[0]
		}
		return len(volumes) == 1 && holds(v)
	})
	return v
}

func (s *store) snapshot() machine.Snapshot {
	s.t.Helper()
	taken, err := s.edge.Client.TakeSnapshot(s.t.Context(), "db", s.volume.ID)
	Check(s.t, err)
	return taken
}

func (s *store) history(id string) string {
	m, err := s.edge.Client.Machine(s.t.Context(), "db", id)
	Check(s.t, err)
	var types []string
	for _, e := range slices.Backward(m.Events) {
		types = append(types, e.Type)
	}
	return strings.Join(types, " ")
}

func (s *store) clientWith(scope cluster.Scope) *client.Client {
	token, err := s.edge.Client.CreateToken(s.t.Context(), api.TokenRequest{Name: string(scope), Scope: scope, App: "db"})
	Check(s.t, err)
	c := client.New(s.edge.APIURL(), token.Secret)
	s.t.Cleanup(c.Close)
	return c
}

func TestASnapshotOutlivesItsVolumesHost(t *testing.T) {
	s := startStore(t, 2)
	m := s.launch(machine.Mount{})
	first := s.snapshot()
	second := s.snapshot()
	Equal(t, "it is on another host", first.Place != s.volume.Host && first.Place != s.edge.Name, true)
	Equal(t, "what the second added", second.AddedBytes, 0)
	Equal(t, "the machine is restarted once", s.history(m.ID), "launch start exit remount start")

	s.Named(s.volume.Host).Stop()
	restored, err := s.edge.Client.CreateVolume(t.Context(), "db", api.VolumeRequest{SnapshotID: second.ID, SizeGB: 2})
	Check(t, err)
	Equal(t, "the new volume", fmt.Sprint(restored.Name, restored.SizeGB, restored.State), fmt.Sprint("data", 2, machine.Created))
	s.wantData(restored)
	info, err := os.Stat(s.path(restored))
	Check(t, err)
	Equal(t, "its file's size", info.Size(), 2<<30)
}

func TestForksExportsAndWhoMayHaveThem(t *testing.T) {
	s := startStore(t, 1)
	owner := s.clientWith(cluster.ScopeDeploy)
	reader := s.clientWith(cluster.ScopeRead)
	fork, err := owner.CreateVolume(t.Context(), "db", api.VolumeRequest{SourceVolumeID: s.volume.ID})
	Check(t, err)
	s.wantData(fork)

	taken := s.snapshot()
	var file bytes.Buffer
	for _, id := range []string{s.volume.ID, taken.ID} {
		ErrorContains(t, reader.Export(t.Context(), "db", id, &file), "may only read")
		file.Reset()
		Check(t, owner.Export(t.Context(), "db", id, &file))
	}
	request := api.VolumeRequest{Name: "imported"}
	_, err = owner.ImportVolume(t.Context(), "db", request, bytes.NewReader(file.Bytes()))
	ErrorContains(t, err, "an admin's")
	_, err = s.edge.Client.ImportVolume(t.Context(), "db", request, bytes.NewReader(file.Bytes()[:file.Len()-20]))
	ErrorContains(t, err, "cut short")
	Eventually(t, "the failed import has left no volume", func() bool { return len(s.volumes()) == 2 })
	imported, err := s.edge.Client.ImportVolume(t.Context(), "db", request, &file)
	Check(t, err)
	s.wantData(imported)

	_, err = s.edge.Client.CreateApp(t.Context(), "other")
	Check(t, err)
	for _, request := range []api.VolumeRequest{{SnapshotID: taken.ID}, {SourceVolumeID: s.volume.ID}} {
		_, err = s.edge.Client.CreateVolume(t.Context(), "other", request)
		Equal(t, "another app finds nothing", client.HasStatus(err, http.StatusNotFound), true)
	}
}

func TestSnapshotsOutliveTheirVolumeButNotTheirApp(t *testing.T) {
	s := startStore(t, 2)
	first := s.snapshot()
	second := s.snapshot()
	Check(t, s.edge.Client.DestroySnapshot(t.Context(), "db", second.ID))
	Equal(t, "the last snapshot", s.volumes()[0].Snapshots.LastID, first.ID)
	Check(t, s.edge.Client.DestroyVolume(t.Context(), "db", s.volume.ID))
	left, err := s.clientWith(cluster.ScopeRead).Snapshots(t.Context(), "db", s.volume.ID)
	Check(t, err)
	Equal(t, "what is left", fmt.Sprint(len(left), left[0].ID), fmt.Sprint(1, first.ID))

	// Its keeper misses the app's end, so only an admin may see what that has kept.
	keeper := s.Named(first.Place)
	keeper.Stop()
	Check(t, s.edge.Client.DeleteApp(t.Context(), "db"))
	_, err = s.edge.Client.CreateApp(t.Context(), "db")
	Check(t, err)
	keeper.Start()
	Eventually(t, "an admin sees it", func() bool {
		left, _ := s.edge.Client.Snapshots(t.Context(), "db", "")
		return len(left) == 1
	})
	_, err = s.clientWith(cluster.ScopeDeploy).CreateVolume(t.Context(), "db", api.VolumeRequest{SnapshotID: first.ID})
	ErrorContains(t, err, "is neither in the bucket nor on a host")
	Check(t, s.edge.Client.DeleteApp(t.Context(), "db"))
	files, _ := filepath.Glob(filepath.Join(keeper.Config.Dir, "snapshots", "*"))
	Equal(t, "the keeper's files", len(files), 0)
}

func TestScheduledSnapshotsRestartNothingAndLeaveACordonedHost(t *testing.T) {
	s := startStore(t, 3)
	m := s.launch(machine.Mount{SnapshotPolicy: machine.SnapshotPolicy{Scheduled: new(true)}})
	first := s.awaitOnly("has a snapshot", func(v api.Volume) bool { return v.Snapshots.LastID != "" }).Snapshots
	Check(t, s.edge.Client.Act(t.Context(), "db", m.ID, client.Suspend))
	Check(t, s.edge.Client.Cordon(t.Context(), first.LastPlace, true))
	s.awaitOnly("has one on the third host", func(v api.Volume) bool {
		return !slices.Contains([]string{first.LastPlace, v.Host}, v.Snapshots.LastPlace)
	})
	Equal(t, "the machine's history", s.history(m.ID), "launch start suspend")
}

func TestAFillingVolumeGrowsUpToItsLimit(t *testing.T) {
	s := startStore(t, 1)
	s.usage.Store(&machine.VolumeUsage{UsedBytes: 85, TotalBytes: 100})
	m := s.launch(machine.Mount{ExtendThresholdPercent: 80, AddSizeGB: 5, SizeGBLimit: 2, SnapshotPolicy: machine.SnapshotPolicy{Scheduled: new(true)}})
	s.wantData(s.awaitOnly("has 2 GB", func(v api.Volume) bool { return v.SizeGB == 2 }))
	Equal(t, "who answers", s.edge.Visit(t, "db", "/"), m.ID)
	Eventually(t, "a snapshot has the new size", func() bool {
		taken, _ := s.edge.Client.TakeSnapshot(t.Context(), "db", s.volume.ID) // the extension may be ending
		return taken.SizeGB() == 2
	})
}

func TestAMoveKeepsTheMachinesNameAndTheVolumesSnapshots(t *testing.T) {
	s := startStore(t, 2)
	old := s.launch(machine.Mount{})
	before := s.snapshot()
	Check(t, s.edge.Client.Act(t.Context(), "db", old.ID, client.Stop))
	Check(t, s.edge.Client.WithNonce("held").Lease(t.Context(), "db", old.ID, api.LeaseRequest{TTL: 60}))
	_, err := s.edge.Client.MoveVolume(t.Context(), "db", s.volume.ID, "")
	Equal(t, "a lease refuses it", client.HasStatus(err, http.StatusConflict), true)
	_, err = s.edge.Client.WithNonce("held").MoveVolume(t.Context(), "db", s.volume.ID, s.edge.Name)
	ErrorContains(t, err, "is cordoned")

	moved, err := s.edge.Client.WithNonce("held").MoveVolume(t.Context(), "db", s.volume.ID, "")
	Check(t, err)
	s.wantData(moved.Volume)
	machines, err := s.edge.Client.Machines(t.Context(), "db")
	Check(t, err)
	Equal(t, "the machines", fmt.Sprint(len(machines), machines[0].Name, machines[0].State), fmt.Sprint(1, "primary", machine.Started))
	Equal(t, "who answers", s.edge.Visit(t, "db", "/"), *moved.Volume.Machine)
	files, _ := filepath.Glob(s.path(s.volume) + "*")
	Same(t, "the old volume's files", files, nil)
	s.volume = moved.Volume
	after := s.snapshot()
	listed, err := s.edge.Client.Snapshots(t.Context(), "db", moved.Volume.ID)
	Check(t, err)
	Same(t, "the snapshots", listed, []machine.Snapshot{before, after})
}

func TestAVolumeWithoutAMachineMoves(t *testing.T) {
	s := startStore(t, 2)
	moved, err := s.edge.Client.MoveVolume(t.Context(), "db", s.volume.ID, "")
	Check(t, err)
	s.wantData(s.awaitOnly("is the copy", func(v api.Volume) bool { return v.ID == moved.Volume.ID && v.Host != s.volume.Host }))
}

func TestAVolumeStaysIfItsCopyDoesNotServe(t *testing.T) {
	s := startStore(t, 2)
	m := s.launch(machine.Mount{})
	s.copyCrashes.Store(true)
	_, err := s.edge.Client.MoveVolume(t.Context(), "db", s.volume.ID, "")
	ErrorContains(t, err, "stays on "+s.volume.Host, "exited with code 3")
	Equal(t, "who answers", s.edge.Visit(t, "db", "/"), m.ID)
	s.wantData(s.awaitOnly("is the original", func(v api.Volume) bool { return v.ID == s.volume.ID && v.MoveProblem() == "" }))
}

// beginTrial returns the copy once its machine runs, and is not ready.
func (s *store) beginTrial() (onTrial api.Volume, awaitMove func() error) {
	s.copyUnready.Store(true)
	result := make(chan error, 1)
	go func() {
		_, err := s.edge.Client.MoveVolume(s.t.Context(), "db", s.volume.ID, "")
		result <- err
	}()
	Eventually(s.t, "the copy is on trial", func() bool {
		for _, v := range s.volumes() {
			if v.OnTrial && v.Machine != nil {
				onTrial = v
				m, _ := s.edge.Client.Machine(s.t.Context(), "db", *v.Machine)
				return m.State == machine.Started
			}
		}
		return false
	})
	return onTrial, func() error {
		select {
		case err := <-result:
			return err
		case <-time.After(2 * Patience):
			s.t.Fatal("the move has not ended")
			return nil
		}
	}
}

func TestAMoveEndsWithOneCopyThroughARestartOfEitherHost(t *testing.T) {
	for _, restarts := range []string{"source", "destination"} {
		t.Run(restarts, func(t *testing.T) {
			s := startStore(t, 2)
			old := s.launch(machine.Mount{})
			onTrial, awaitMove := s.beginTrial()
			host := s.Named(map[string]string{"source": s.volume.Host, "destination": onTrial.Host}[restarts])
			host.Stop()
			host.Start()
			now, err := s.Named(s.volume.Host).Client.Machine(t.Context(), "db", old.ID)
			Check(t, err)
			Equal(t, "the old machine runs beside the new", now.State == machine.Started, false)
			s.copyUnready.Store(false)
			_ = awaitMove() // the source's answer is lost with its restart
			s.wantData(s.awaitOnly("is the copy", func(v api.Volume) bool { return v.ID == onTrial.ID && !v.OnTrial }))
			Eventually(t, "the new machine answers", func() bool { return s.edge.Visit(t, "db", "/") == *onTrial.Machine })
		})
	}
}

func TestAMoveWhoseDestinationIsLostWaitsForItsOwner(t *testing.T) {
	s := startStore(t, 2)
	old := s.launch(machine.Mount{})
	onTrial, awaitMove := s.beginTrial()
	source := s.Named(s.volume.Host)
	source.Stop()
	s.Named(onTrial.Host).Stop()
	source.Start()
	_ = awaitMove()
	ErrorContains(t, source.Client.Act(t.Context(), "db", old.ID, client.Start), "may have moved to "+onTrial.Host)
	Eventually(t, "the move may not be abandoned yet", func() bool {
		return strings.Contains(fmt.Sprint(source.Client.AbandonMove(t.Context(), "db", s.volume.ID)), "may be in use")
	})
	Eventually(t, "the destination is removed", func() bool { return s.edge.Client.RemoveHost(t.Context(), onTrial.Host) == nil })
	Eventually(t, "the move is abandoned", func() bool { return source.Client.AbandonMove(t.Context(), "db", s.volume.ID) == nil })
	Eventually(t, "the old machine answers", func() bool { return s.edge.Visit(t, "db", "/") == old.ID })
}

func TestACopyThatItsOwnerHasPutToUseIsNeverGivenUp(t *testing.T) {
	s := startStore(t, 2)
	s.launch(machine.Mount{})
	onTrial, awaitMove := s.beginTrial()
	source := s.Named(s.volume.Host)
	destination := s.Named(onTrial.Host)
	source.Stop()
	destination.Stop()
	_ = awaitMove()
	s.copyUnready.Store(false)
	destination.Start()
	for _, action := range []client.Action{client.Uncordon, client.Stop} {
		Check(t, destination.Client.Act(t.Context(), "db", *onTrial.Machine, action))
	}
	source.Start()
	s.wantData(s.awaitOnly("is the copy", func(v api.Volume) bool { return v.ID == onTrial.ID && !v.OnTrial }))
}

func TestSnapshotsExpireButForTheNewest(t *testing.T) {
	s := startStore(t, 2)
	var taken []machine.Snapshot
	for range 3 {
		taken = append(taken, s.snapshot())
	}
	// A manifest's name has its time. The first and the newest become six days old, and the second four.
	dir := filepath.Join(s.Named(taken[0].Place).Config.Dir, "snapshots", "db", "snapshots")
	for i, days := range []int{6, 4, 6} {
		name := func(at time.Time) string {
			return filepath.Join(dir, fmt.Sprint(taken[i].Series, ".", at.UnixNano(), ".", taken[i].ID))
		}
		Check(t, os.Rename(name(taken[i].CreatedAt), name(time.Now().AddDate(0, 0, -days))))
	}
	host := s.Named(s.volume.Host)
	host.Stop() // a host expires snapshots soon after its start, and then hourly
	host.Start()
	var left []machine.Snapshot
	Eventually(t, "one has expired", func() bool {
		left, _ = s.edge.Client.Snapshots(t.Context(), "db", "")
		return len(left) == 2
	})
	Same(t, "those that are left", left, taken[1:])
}

func TestAWorkerRunsAgainAfterItsMove(t *testing.T) {
	s := startStore(t, 2)
	config := machine.Config{Image: "db:1", Mounts: []machine.Mount{{Volume: s.volume.ID, Path: "/data"}}}
	_, err := s.edge.Client.CreateMachine(t.Context(), "db", api.MachineRequest{Config: &api.RequestConfig{Config: config}})
	Check(t, err)
	moved, err := s.edge.Client.MoveVolume(t.Context(), "db", s.volume.ID, "")
	Check(t, err)
	m, err := s.edge.Client.Machine(t.Context(), "db", *moved.Volume.Machine)
	Check(t, err)
	Equal(t, "the new machine", fmt.Sprint(m.State, m.Cordoned), fmt.Sprint(machine.Started, false))
	s.wantData(moved.Volume)
}
