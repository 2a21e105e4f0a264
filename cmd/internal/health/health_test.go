package health

import (
	"strings"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

var now = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

type change func(*api.Machine)

// web returns a machine with a service, which entered a state a second ago.
func web(id string, state machine.State, changes ...change) api.Machine {
	m := api.Machine{ID: id, Host: "ams-1", HostStatus: api.HostOK, State: state, UpdatedAt: now.Add(-time.Second)}
	m.Config.Services = []machine.Service{{}}
	for _, apply := range changes {
		apply(&m)
	}
	return m
}

func check(status machine.CheckStatus) change {
	return func(m *api.Machine) {
		m.Checks = []machine.CheckResult{{Status: status, Output: "no answer", Advice: "listen"}}
	}
}

func exit(code int, ago time.Duration) change {
	return func(m *api.Machine) { m.LastExit = &machine.Exit{Code: code, ExitedAt: now.Add(-ago)} }
}

func forLong(m *api.Machine)     { m.UpdatedAt = now.Add(-time.Hour) }
func worker(m *api.Machine)      { m.Config.Services = nil }
func standby(m *api.Machine)     { m.Config.Standbys = []string{"a"} }
func warm(m *api.Machine)        { m.Config.Wake.WarmStandby = true }
func cordoned(m *api.Machine)    { m.Cordoned = true }
func retired(m *api.Machine)     { m.Retired = true }
func unreachable(m *api.Machine) { m.HostStatus = api.HostUnreachable }
func requested(m *api.Machine)   { m.LastExit.RequestedStop = true }

func TestVerdicts(t *testing.T) {
	warning := check(machine.CheckWarning)
	critical := check(machine.CheckCritical)
	for want, m := range map[string]api.Machine{
		"awake: ready":                                      web("m", machine.Started, exit(3, time.Second)),
		"awake: -":                                          web("m", machine.Started, worker),
		"awake: cordoned: it takes no requests":             web("m", machine.Started, cordoned),
		"awake: standby, in place of a":                     web("m", machine.Started, standby),
		"starting: no answer":                               web("m", machine.Started, warning, exit(3, time.Hour)),
		"starting: exited with code 0":                      web("m", machine.Restarting, exit(0, 0)),
		"asleep: sleeping: a request wakes it":              web("m", machine.Suspended),
		"asleep: exited with code 130":                      web("m", machine.Stopped, worker, exit(130, 0), requested),
		"standby: standby for a":                            web("m", machine.Created, standby),
		"standby: warm standby for a":                       web("m", machine.Suspended, standby, warm),
		"standby: warm standby for a, booting":              web("m", machine.Started, standby, warm, warning),
		"failing: no answer: listen":                        web("m", machine.Started, warning, forLong),
		"failing: exited with code 3":                       web("m", machine.Failed, exit(3, time.Hour), cordoned),
		"failing: exited with code 1":                       web("m", machine.Stopped, worker, exit(1, time.Hour)),
		"failing: exited with code 3; it is starting again": web("m", machine.Started, warning, exit(3, time.Second)),
		"failing: standby for a: exited with code 3":        web("m", machine.Failed, standby, exit(3, 0)),
		"failing: standby for a: no answer: listen":         web("m", machine.Started, standby, critical),
		"unknown: unknown: its host cannot be reached":      web("m", machine.Started, unreachable),

		"leaving: retired: it goes when its host hears of that": web("m", machine.Started, unreachable, retired),
	} {
		got := OfMachine("shop", m, now)
		Equal(t, "the verdict and the text", string(got.Verdict)+": "+got.Health, want)
	}
}

func TestAnAppIsSummedUpWithItsProblems(t *testing.T) {
	for want, machines := range map[string][]api.Machine{
		"no machines":              nil,
		"1 of 2 awake":             {web("a", machine.Started), web("b", machine.Stopped), web("s", machine.Created, standby)},
		"1 of 1 awake":             {web("a", machine.Started, unreachable, retired), web("b", machine.Started)},
		"0 of 1 awake, 1 starting": {web("a", machine.Started, check(machine.CheckWarning))},

		"0 of 1 awake, 1 failing|machine a on ams-1: exited with code 3": {web("a", machine.Failed, exit(3, 0))},
		"0 of 1 awake, 1 unreachable|machine a: its host ams-1 cannot be reached": {
			web("a", machine.Started, unreachable), web("s", machine.Created, standby),
		},
		"1 of 1 awake, 1 by failover|machine a: its host ams-1 cannot be reached; standby s serves in its place": {
			web("a", machine.Started, unreachable), web("s", machine.Started, standby),
		},
	} {
		var judged []api.MachineStatus
		for _, m := range machines {
			judged = append(judged, OfMachine("shop", m, now))
		}
		got := OfApp(judged, nil)
		Equal(t, "the summary and the problems", strings.Join(append([]string{got.Summary}, got.Problems...), "|"), want)
	}
}

func TestACertificateThatIsOnlyBeingOrderedIsNoProblem(t *testing.T) {
	got := OfApp(nil, []api.Certificate{
		{Hostname: "new.example", Problem: api.CertificateBeingOrdered},
		{Hostname: "good.example", Ready: true},
		{Hostname: "old.example", Problem: "its certificate has expired"},
	})
	Same(t, "the problems", got.Problems, []string{"old.example: its certificate has expired"})
}

func TestAVolumeIsAProblemFromTheFillingShareOn(t *testing.T) {
	const total = 2000 * megabyte
	problemAt := func(used int64) string {
		m := web("m", machine.Suspended)
		m.Config.Mounts = []machine.Mount{{Volume: "vol_1"}}
		m.Usage = &machine.Usage{Volume: machine.VolumeUsage{UsedBytes: used, TotalBytes: total}}
		return OfMachine("shop", m, now).VolumeProblem
	}
	Equal(t, "just below", problemAt(total*machine.VolumeFilling-1), "")
	Equal(t, "at the share", problemAt(total*machine.VolumeFilling), "volume vol_1 is 90% full: run `rouse volumes extend vol_1 --app shop --size 4`")
}

func TestAJobBetweenRunsIsNotCountedAndAOneOffsFailureAgesOut(t *testing.T) {
	oneOff := func(m *api.Machine) { m.Config.Restart.Policy = machine.RestartNo }
	lastWeek := func(m *api.Machine) { m.UpdatedAt = now.AddDate(0, 0, -7) }
	awake := web("web", machine.Started)
	for want, machines := range map[string][]api.Machine{
		"no job is running":       {web("job", machine.Stopped, worker, oneOff, exit(0, 0))},
		"1 of 2 awake, 1 failing": {awake, web("job", machine.Stopped, worker, oneOff, exit(3, 0))},
		"1 of 1 awake":            {awake, web("job", machine.Stopped, worker, oneOff, exit(3, 0), lastWeek)},
	} {
		var judged []api.MachineStatus
		for _, m := range machines {
			judged = append(judged, OfMachine("shop", m, now))
		}
		Equal(t, "the summary", OfApp(judged, nil).Summary, want)
	}
}

func TestAVolumesSnapshotsAndMoveAreShown(t *testing.T) {
	scheduled := machine.SnapshotPolicy{Scheduled: new(true), Interval: machine.Duration(time.Hour)}
	last := func(ago time.Duration, place string) machine.SnapshotHistory {
		return machine.SnapshotHistory{LastID: "vs_1", LastAt: now.Add(-ago), LastPlace: place}
	}
	for _, c := range []struct {
		volume            machine.Volume
		snapshot, problem string
	}{
		{machine.Volume{}, "none", ""},
		{machine.Volume{Host: "a", Snapshots: last(99*time.Hour, "a")}, "99h0m0s ago, on its own host", ""},
		{machine.Volume{SnapshotPolicy: scheduled, Snapshots: last(3*time.Hour, "b")}, "3h0m0s ago, on b", ""},
		{machine.Volume{SnapshotPolicy: scheduled, Snapshots: last(4*time.Hour, machine.PlaceBucket)}, "4h0m0s ago, in the bucket", "no snapshot for 4h"},
		{machine.Volume{SnapshotPolicy: scheduled, Snapshots: machine.SnapshotHistory{Error: "a full disk"}}, "none yet", "has failed: a full disk"},
		{machine.Volume{MovingTo: machine.Departure{Host: "b"}}, "none", "may have moved to b"},
		{machine.Volume{OnTrial: true}, "none", "rouse machine uncordon a"},
	} {
		judged := OfMachine("shop", web("a", machine.Stopped, func(m *api.Machine) { m.Volume = &c.volume }), now)
		problems := strings.Join(OfApp([]api.MachineStatus{judged}, nil).Problems, "")
		Equal(t, "the last snapshot", judged.Snapshot, c.snapshot)
		Equal(t, "there is a problem", problems != "", c.problem != "")
		Contains(t, problems, c.problem)
	}
}
