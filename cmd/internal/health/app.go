package health

import (
	"fmt"
	"slices"

	"rouse/internal/model/api"
)

// OfApp sums up an app's machines, each as OfMachine judged it, and its certificates.
func OfApp(machines []api.MachineStatus, certificates []api.Certificate) api.AppHealth {
	health := api.AppHealth{Problems: []string{}}
	standIns := standInsOf(machines)
	for _, m := range machines {
		standIn, replaced := standIns[m.ID]
		troubled := m.Verdict == api.VerdictFailing || m.Verdict == api.VerdictUnknown
		if !troubled || !replaced {
			count(&health.Counts, m)
		}
		if troubled {
			health.Problems = append(health.Problems, machineProblem(m, standIn))
		}
		if m.VolumeProblem != "" {
			health.Problems = append(health.Problems, m.VolumeProblem)
		}
	}
	for _, m := range machines {
		for _, problem := range []string{m.MirrorProblem, m.SnapshotProblem} {
			if problem != "" {
				health.Problems = append(health.Problems, problem)
			}
		}
	}
	for _, c := range certificates {
		if c.Problem != "" && c.Problem != api.CertificateBeingOrdered {
			health.Problems = append(health.Problems, c.Hostname+": "+c.Problem)
		}
	}
	health.Summary = summary(health.Counts)
	if health.Counts == (api.MachineCounts{}) && slices.ContainsFunc(machines, func(m api.MachineStatus) bool { return m.Job }) {
		health.Summary = "no job is running"
	}
	return health
}

// standInsOf returns the id of each standby that is awake, by the ids of its primaries.
func standInsOf(machines []api.MachineStatus) map[string]string {
	standIns := map[string]string{}
	for _, m := range machines {
		if m.Verdict != api.VerdictAwake {
			continue
		}
		for _, primary := range m.StandbyFor {
			standIns[primary] = m.ID
		}
	}
	return standIns
}

func machineProblem(m api.MachineStatus, standIn string) string {
	problem := fmt.Sprintf("machine %s on %s: %s", m.ID, m.Host, m.Health)
	if m.Verdict == api.VerdictUnknown {
		problem = fmt.Sprintf("machine %s: its host %s cannot be reached", m.ID, m.Host)
	}
	if standIn != "" {
		problem += "; standby " + standIn + " serves in its place"
	}
	return problem
}

func count(counts *api.MachineCounts, m api.MachineStatus) {
	standby := len(m.StandbyFor) > 0
	running := slices.Contains([]api.Verdict{api.VerdictAwake, api.VerdictStarting}, m.Verdict)
	switch {
	case m.Verdict == api.VerdictLeaving, m.Job && m.Verdict == api.VerdictAsleep:
		return
	case standby && !running: // a standby's own trouble is among the problems
		counts.Standbys++
		return
	case m.Verdict == api.VerdictAwake && standby:
		counts.Awake++
		counts.OnDuty++
	case m.Verdict == api.VerdictAwake:
		counts.Awake++
	case m.Verdict == api.VerdictStarting:
		counts.Starting++
	case m.Verdict == api.VerdictFailing:
		counts.Failing++
	case m.Verdict == api.VerdictUnknown:
		counts.Unknown++
	}
	counts.Total++
}

func summary(counts api.MachineCounts) string {
	if counts.Total == 0 && counts.Standbys == 0 {
		return "no machines"
	}
	text := fmt.Sprintf("%d of %d awake", counts.Awake, counts.Total)
	add := func(count int, what string) {
		if count > 0 {
			text += fmt.Sprintf(", %d %s", count, what)
		}
	}
	add(counts.OnDuty, "by failover")
	add(counts.Starting, "starting")
	add(counts.Failing, "failing")
	add(counts.Unknown, "unreachable")
	return text
}
