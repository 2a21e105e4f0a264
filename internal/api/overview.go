package api

import (
	"net/http"
	"time"

	"rouse/internal/machine"
)

// maxShown is for an overview's apps, and for its machines.
const maxShown = 2000

// Overview is the cluster at a glance. It costs no call to another node.
type Overview struct {
	Node string    `json:"node"`
	Now  time.Time `json:"now"`
	// Hosts counts the machines of all apps, whichever the token may see.
	Hosts    []Host           `json:"hosts"`
	Apps     []AppSummary     `json:"apps"`
	Machines []MachineSummary `json:"machines"`
	// Omitted counts the apps and machines that did not fit.
	Omitted int `json:"omitted"`
}

// AppSummary leaves standbys out of all but their own count.
type AppSummary struct {
	Name     string `json:"name"`
	URL      string `json:"url,omitempty"`
	Machines int    `json:"machines"`
	Running  int    `json:"running"`
	Ailing   int    `json:"ailing"`
	Standbys int    `json:"standbys"`
	// AsleepSeconds and LifeSeconds are summed over its present machines.
	AsleepSeconds float64 `json:"asleep_seconds"`
	LifeSeconds   float64 `json:"life_seconds"`
}

// MachineSummary is a machine without its config.
type MachineSummary struct {
	ID       string        `json:"id"`
	Name     string        `json:"name"`
	App      string        `json:"app"`
	Host     string        `json:"host"`
	State    machine.State `json:"state"`
	Since    time.Time     `json:"since"`
	Ailing   bool          `json:"ailing"`
	Standby  bool          `json:"standby"`
	Cordoned bool          `json:"cordoned"`
	OnDemand bool          `json:"on_demand"`
	Release  string        `json:"release,omitempty"`
}

func (s *Server) overview(r *http.Request) (Overview, error) {
	chosen, err := s.chosenApp(r)
	if err != nil {
		return Overview{}, err
	}
	o := Overview{Node: s.Fleet.Self, Now: time.Now().UTC(), Apps: []AppSummary{}, Machines: []MachineSummary{}}
	for _, app := range s.Fleet.Apps() {
		if !covers(tokenOf(r), app.Name) {
			continue
		} else if len(o.Apps) >= maxShown && app.Name != chosen {
			o.Omitted++
			continue
		}
		machines := s.Fleet.Machines(app.Name)
		if o.Apps = append(o.Apps, s.summarize(app.Name, machines, o.Now)); chosen == "" || chosen == app.Name {
			o.addMachines(machines)
		}
	}
	o.Hosts, err = s.listHosts(r)
	return o, err
}

func (o *Overview) addMachines(machines []machine.Listing) {
	shown := min(len(machines), maxShown-len(o.Machines))
	o.Omitted += len(machines) - shown
	for _, m := range machines[:shown] {
		o.Machines = append(o.Machines, MachineSummary{
			ID: m.ID, Name: m.Name, App: m.App, Host: m.Host, State: m.State, Since: m.Since, Ailing: m.Ailing, Standby: m.Config.IsStandby(),
			Cordoned: m.Cordoned, OnDemand: m.OnDemand, Release: m.Config.Metadata[machine.MetadataRelease],
		})
	}
}

func (s *Server) summarize(app string, machines []machine.Listing, now time.Time) AppSummary {
	summary := AppSummary{Name: app}
	for _, m := range machines {
		if m.Config.IsStandby() {
			summary.Standbys++
			continue
		} else if m.Config.Service() != nil && m.Config.Wake.IsPublic() {
			summary.URL = s.AppURL(app)
		}
		life, asleep := max(now.Sub(m.CreatedAt), 0), m.Slept.Std()
		switch _, unreachable := s.Fleet.Reach(m.Host); {
		case m.Ailing || unreachable != nil:
			summary.Ailing++
		case m.State == machine.Started:
			summary.Running++
		}
		if m.State.Asleep() {
			asleep += max(now.Sub(m.Since), 0)
		}
		summary.Machines, summary.LifeSeconds, summary.AsleepSeconds = summary.Machines+1, summary.LifeSeconds+life.Seconds(), summary.AsleepSeconds+min(asleep, life).Seconds()
	}
	return summary
}
