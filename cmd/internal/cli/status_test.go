package cli

import (
	"strings"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

// statusText returns the lines of `rouse status` for an app with a machine for each usage, with single spaces.
func statusText(usages ...*machine.Usage) (lines []string) {
	status := appStatus{App: api.App{Name: "db", Addresses: []string{"db.internal:5432"}}}
	for _, usage := range usages {
		config := machine.Config{Services: []machine.Service{{}}, Mounts: []machine.Mount{{Volume: "vol_1"}}}
		status.Machines = append(status.Machines, api.Machine{ID: "m", HostStatus: api.HostOK, State: machine.Started, Config: config, Usage: usage})
	}
	status.judge(time.Now())
	var text strings.Builder
	writeStatuses(&text, []appStatus{status})
	for line := range strings.Lines(text.String()) {
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	return lines
}

func TestStatusShowsUsageAndLeadsWithAVolumeThatIsFilling(t *testing.T) {
	busy := &machine.Usage{MemoryBytes: 48 << 20, CPUs: 1.25, Restarts: 2, Volume: machine.VolumeUsage{UsedBytes: 950 << 20, TotalBytes: 1000 << 20}}
	lines := statusText(busy, &machine.Usage{}, nil)
	Same(t, "the first lines", lines[:4], []string{
		"APP PROBLEM",
		"db volume vol_1 is 95% full: run `rouse volumes extend vol_1 --app db --size 2`",
		"",
		"db db.internal:5432 (3 of 3 awake)",
	})
	Contains(t, lines[4], "FOR MEMORY CPU RESTARTS VOLUME HEALTH")
	Contains(t, lines[5], " 48 MB 125% 2 95% of 1000 MB ready")
	Contains(t, lines[6], " - - 0 - ready")
	Contains(t, lines[7], " - - - - ready")
}

func TestStatusHasNoUsageColumnsIfNoHostReportsAny(t *testing.T) {
	Same(t, "the first lines", statusText(nil)[:2], []string{
		"db db.internal:5432 (1 of 1 awake)",
		"MACHINE PROCESS RELEASE REGION HOST STATE FOR HEALTH",
	})
}

func TestAProblemThatAppsShareIsListedOnce(t *testing.T) {
	expired := []api.Certificate{{Hostname: "*.example.com", Problem: "its certificate has expired"}}
	statuses := []appStatus{{App: api.App{Name: "blog"}, Certificates: expired}, {App: api.App{Name: "shop"}, Certificates: expired}}
	for i := range statuses {
		statuses[i].judge(time.Now())
	}
	var text strings.Builder
	writeProblems(&text, statuses)
	Equal(t, "the problems", text.String(), "APP    PROBLEM\n(all)  *.example.com: its certificate has expired\n\n")
}
