package api

import (
	"time"

	"rouse/internal/model/machine"
)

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

// AppSummary describes an app's machines. Standbys count in Standbys and nowhere else.
type AppSummary struct {
	Name      string `json:"name"`
	URL       string `json:"url,omitempty"`
	Machines  int    `json:"machines"`
	Running   int    `json:"running"`
	Unhealthy int    `json:"ailing"`
	Standbys  int    `json:"standbys"`
	// AsleepSeconds and LifeSeconds are summed over the app's present machines.
	AsleepSeconds float64 `json:"asleep_seconds"`
	LifeSeconds   float64 `json:"life_seconds"`
}

// MachineSummary is a machine without its config.
type MachineSummary struct {
	ID        string        `json:"id"`
	Name      string        `json:"name"`
	App       string        `json:"app"`
	Host      string        `json:"host"`
	State     machine.State `json:"state"`
	Since     time.Time     `json:"since"`
	Unhealthy bool          `json:"ailing"`
	Standby   bool          `json:"standby"`
	Cordoned  bool          `json:"cordoned"`
	OnDemand  bool          `json:"on_demand"`
	Release   string        `json:"release,omitempty"`
}
