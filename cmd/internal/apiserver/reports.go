package apiserver

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"rouse/cmd/internal/health"
	"rouse/internal/base/tasks"
	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// This file gathers what only hosts know of their machines: checks, exits and usage.

// maxAppsAsked caps the calls to a host of release 1.0.0, which has to be asked for one app at a time.
const maxAppsAsked = 50

// hostReport is what one host has said of its machines. The zero value is that of a host that did not answer.
type hostReport struct {
	answered bool
	byID     map[string]api.MachineStatus
}

func newHostReport(machines []api.MachineStatus, err error) hostReport {
	report := hostReport{answered: err == nil, byID: map[string]api.MachineStatus{}}
	for _, m := range machines {
		report.byID[m.ID] = m
	}
	return report
}

// statusOf returns the host's verdict on a machine, or else judges the machine as the view has it.
func (h hostReport) statusOf(m cluster.Listing, now time.Time) api.MachineStatus {
	if reported, found := h.byID[m.ID]; found {
		return reported
	}
	shown := showListing(m)
	if h.answered {
		shown.HostStatus = api.HostOK
	}
	if h.answered && m.State == machine.Started && !m.Ready {
		check := machine.CheckResult{Status: machine.CheckWarning, Output: "not ready"}
		if m.Unhealthy {
			check.Status = machine.CheckCritical
		}
		shown.Checks = append(shown.Checks, check)
	}
	return health.OfMachine(m.App, shown, now)
}

// judgeMachinesOf asks an app's hosts for all of its machines, and returns those oldest first.
func (s *Server) judgeMachinesOf(ctx context.Context, app string) []api.MachineStatus {
	listings := s.Fleet.Machines(app)
	reports := s.askHosts(ctx, hostsOf(listings), func(ctx context.Context, host string) ([]api.MachineStatus, error) {
		return s.askForApp(ctx, host, app)
	})
	machines := []api.MachineStatus{}
	for _, m := range listings {
		machines = append(machines, reports[m.Host].statusOf(m, time.Now()))
	}
	return machines
}

// askHostsForReports asks every host for the machines that the view cannot judge.
func (s *Server) askHostsForReports(ctx context.Context) map[string]hostReport {
	var hosts []string
	for _, p := range s.Fleet.Peers() {
		if s.Fleet.HostTotals(p.Name).Machines > 0 {
			hosts = append(hosts, p.Name)
		}
	}
	return s.askHosts(ctx, hosts, func(ctx context.Context, host string) ([]api.MachineStatus, error) {
		if host == s.Fleet.Self {
			return s.judgeHere(s.Fleet.Host.Apps(), needsReport), nil
		}
		machines, err := fetch[[]api.MachineStatus](ctx, s, host, get(api.StatusPath))
		if err != nil && !isUnanswered(err) { // a host of release 1.0.0 lacks the route
			return s.askAppByApp(ctx, host)
		}
		return machines, err
	})
}

// askHosts calls ask for all the hosts at once, each with the deadline of a quick call.
func (s *Server) askHosts(
	ctx context.Context, hosts []string, ask func(ctx context.Context, host string) ([]api.MachineStatus, error),
) map[string]hostReport {
	var mu sync.Mutex
	reports := map[string]hostReport{}
	tasks.Each(hosts, func(host string) error {
		ctx, cancel := s.Fleet.QuickCall(ctx, host)
		defer cancel()
		report := newHostReport(ask(ctx, host))
		mu.Lock()
		defer mu.Unlock()
		reports[host] = report
		return nil
	})
	return reports
}

// askForApp uses the route that `rouse status` uses, which hosts of every release have.
func (s *Server) askForApp(ctx context.Context, host, app string) (judged []api.MachineStatus, err error) {
	if host == s.Fleet.Self {
		return s.judgeHere([]string{app}, func(machine.Status) bool { return true }), nil
	}
	machines, err := fetch[[]api.Machine](ctx, s, host, get("/v1/apps/"+app+"/machines"))
	for _, m := range machines {
		judged = append(judged, health.OfMachine(app, m, time.Now()))
	}
	return judged, err
}

// askAppByApp asks a host for the apps that the view shows as in trouble there, or not ready yet.
func (s *Server) askAppByApp(ctx context.Context, host string) (judged []api.MachineStatus, err error) {
	var apps []string
	for _, m := range s.Fleet.AllMachines() {
		if m.Host == host && (m.Unhealthy || !m.Ready && !m.State.Asleep()) {
			apps = append(apps, m.App)
		}
	}
	slices.Sort(apps)
	apps = slices.Compact(apps)
	for _, app := range apps[:min(len(apps), maxAppsAsked)] {
		machines, err := s.askForApp(ctx, host, app)
		if err != nil && len(judged) == 0 {
			return nil, err
		}
		judged = append(judged, machines...)
	}
	return judged, nil
}

func (s *Server) reportHere(*http.Request) ([]api.MachineStatus, error) {
	return s.judgeHere(s.Fleet.Host.Apps(), needsReport), nil
}

// judgeHere judges this host's machines of some apps, as far as they are wanted.
func (s *Server) judgeHere(apps []string, wanted func(machine.Status) bool) []api.MachineStatus {
	judged := []api.MachineStatus{}
	for _, app := range apps {
		for _, status := range s.Fleet.Host.List(app) {
			if wanted(status) {
				shown, _ := s.showMachine(status) // only the events can be missing, and no verdict needs them
				judged = append(judged, health.OfMachine(app, shown, time.Now()))
			}
		}
	}
	return judged
}

// needsReport is false for most machines: those that simply run or sleep, which the view judges as their host would.
func needsReport(status machine.Status) bool {
	switch {
	case len(status.Config.Mounts) > 0, status.State == machine.Failed, !status.State.Settled():
		return true
	case status.Config.Service() == nil:
		return status.LastExit != nil || len(status.Checks) > 0
	}
	return status.State == machine.Started && machine.FailingCheck(status.Checks) != nil
}
