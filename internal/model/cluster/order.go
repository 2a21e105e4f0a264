package cluster

import (
	"strings"

	"rouse/internal/model/machine"
)

// Order asks a host for a new machine. It is filled at once or refused.
type Order struct {
	App string `json:"app"`
	// Name may be empty.
	Name   string         `json:"name,omitempty"`
	Config machine.Config `json:"config"`
	// Launch also starts the machine.
	Launch   bool            `json:"launch,omitempty"`
	OnDemand bool            `json:"on_demand,omitempty"`
	Cordoned bool            `json:"cordoned,omitempty"`
	Secrets  machine.Secrets `json:"secrets,omitempty"`
	// AppLifetime is set if the app expires. The host stores it as machine.Spec.AppLifetime.
	AppLifetime machine.Duration `json:"app_lifetime,omitempty"`
	// Cause, if set, is what needed an on-demand machine, for the trace of its first wake.
	Cause *machine.WakeCause `json:"cause,omitempty"`
	// Lease, if set, is held from the machine's first moment.
	Lease *machine.LeaseRequest `json:"lease,omitempty"`
	// ExcludeHosts lists the hosts that may not take the order, such as those of a standby's primaries.
	ExcludeHosts []string `json:"apart,omitempty"`
	// DiskGB is the size of a volume that the machine is to have. Such an order asks only for offers.
	DiskGB int `json:"disk_gb,omitempty"`
	// Limit, if set, cancels the order once the host's Offer.OrdersFilled has reached it.
	Limit uint64 `json:"limit,omitempty"`
}

// Offer is what a host could do for an order at one moment. It reserves nothing.
type Offer struct {
	Host string `json:"host"`
	// Rejection says why the host cannot take the order, if it cannot.
	Rejection string            `json:"lacks,omitempty"`
	Capacity  machine.Resources `json:"capacity"`
	Used      machine.Resources `json:"used"`
	// Evicts is set if other machines would have to give way. If idle ones would not suffice, Preempts
	// is the highest band that would be preempted.
	Evicts   bool             `json:"evicts,omitempty"`
	Preempts machine.Priority `json:"preempts,omitempty"`
	// StoppedMB is the memory that the host's stopped machines would need.
	StoppedMB int `json:"parked_mb"`
	// Cached is set if the host has the image.
	Cached bool `json:"cached,omitempty"`
	// Siblings counts the app's machines on the host. Serving counts those of them with a service,
	// and NoRoomToWake those of the latter that the host has no room to wake.
	Siblings     int  `json:"siblings"`
	Serving      int  `json:"serving"`
	NoRoomToWake int  `json:"stranded"`
	NameTaken    bool `json:"name_taken,omitempty"`
	// RunsNewFeatures is set by every host but one of release 1.0.0: see machine.Config.NewFeature.
	RunsNewFeatures bool `json:"runs_new_features,omitempty"`
	// OrdersFilled counts the orders that the host has filled since it started.
	OrdersFilled uint64 `json:"taken"`
}

// noRoomPrefix begins with the words that Fly's clients look for.
const noRoomPrefix = "could not reserve resource for machine: host "

// NoRoomError is the ErrNoRoom of a host that lacks something.
func NoRoomError(host, lacks string) error {
	return machine.Errorf(machine.ErrNoRoom, "%s%s %s", noRoomPrefix, host, lacks)
}

// RejectionIn returns the host's name and what it lacked, from any ErrNoRoom of that host.
func RejectionIn(err error, host string) string {
	if _, lack, found := strings.Cut(err.Error(), noRoomPrefix); found {
		return lack
	}
	return host + ": " + err.Error()
}
