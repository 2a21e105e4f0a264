package apiserver

import (
	"net/http"
	"time"

	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// maxShown caps an overview's apps, and its machines.
const maxShown = 2000

func (s *Server) overview(r *http.Request) (api.Overview, error) {
	chosen, err := s.chosenApp(r)
	if err != nil {
		return api.Overview{}, err
	}
	o := api.Overview{Node: s.Fleet.Self, Now: time.Now().UTC(), Apps: []api.AppSummary{}, Machines: []api.MachineSummary{}}
	for _, app := range s.Fleet.Apps() {
		if !covers(tokenOf(r), app.Name) {
			continue
		}
		if len(o.Apps) >= maxShown && app.Name != chosen {
			o.Omitted++
			continue
		}
		machines := s.Fleet.Machines(app.Name)
		o.Apps = append(o.Apps, s.summarize(app.Name, machines, o.Now))
		if chosen == "" || chosen == app.Name {
			addMachines(&o, machines)
		}
	}
	o.Hosts, err = s.listHosts(r)
	return o, err
}

func addMachines(o *api.Overview, machines []cluster.Listing) {
	shown := min(len(machines), maxShown-len(o.Machines))
	o.Omitted += len(machines) - shown
	for _, m := range machines[:shown] {
		o.Machines = append(o.Machines, api.MachineSummary{
			ID:        m.ID,
			Name:      m.Name,
			App:       m.App,
			Host:      m.Host,
			State:     m.State,
			Since:     m.Since,
			Unhealthy: m.Unhealthy,
			Standby:   m.Config.IsStandby(),
			Cordoned:  m.Cordoned,
			OnDemand:  m.OnDemand,
			Release:   m.Config.Metadata[machine.MetadataRelease],
		})
	}
}

func (s *Server) summarize(app string, machines []cluster.Listing, now time.Time) api.AppSummary {
	summary := api.AppSummary{Name: app}
	for _, m := range machines {
		if m.Config.IsStandby() {
			summary.Standbys++
			continue
		}
		if m.Config.Service() != nil && m.Config.Wake.IsPublic() {
			summary.URL = s.AppURL(app)
		}
		life := max(now.Sub(m.CreatedAt), 0)
		asleep := m.Slept.Std()
		_, unreachable := s.Fleet.Reach(m.Host)
		switch {
		case m.Unhealthy || unreachable != nil:
			summary.Unhealthy++
		case m.State == machine.Started:
			summary.Running++
		}
		if m.State.Asleep() {
			asleep += max(now.Sub(m.Since), 0)
		}
		summary.Machines++
		summary.LifeSeconds += life.Seconds()
		summary.AsleepSeconds += min(asleep, life).Seconds()
	}
	return summary
}
