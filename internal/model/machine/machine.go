// Package machine is the vocabulary that every other package shares: what a
// machine is, how it is configured and which states it passes through. It does
// no I/O. JSON names follow Fly's Machines API and are also the stored format.
package machine

import (
	"cmp"
	"net/netip"
	"time"
)

// Spec is what a machine is meant to be. An update replaces it whole, so a Spec
// and everything it points to is never modified once a host has it.
type Spec struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	App  string `json:"app"`
	// Version is new with every update. The API calls it instance_id.
	Version   string    `json:"version"`
	Region    string    `json:"region"`
	Config    Config    `json:"config"`
	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`
	// Driver is the host's choice, and IP the machine's address and subnet there, if any.
	Driver Driver       `json:"driver"`
	IP     netip.Prefix `json:"ip,omitzero"`
	// OnDemand marks a machine that a request placed. It is destroyed after sleeping for Wake.DestroyAfter.
	OnDemand bool `json:"on_demand,omitempty"`
	// Cordoned keeps requests from the machine. This and Config.Metadata can change within a version.
	Cordoned bool `json:"cordoned,omitempty"`
	// Secrets holds the app's secrets as they were when this version was made.
	Secrets Secrets `json:"secrets,omitempty"`
	// AppLifetime is set if the app was to expire when the machine was ordered. An order that is filled
	// after the app has gone brings the app back, and this makes it expire again.
	AppLifetime Duration `json:"app_lifetime,omitempty"`
}

// Version is a config that a machine has, or has had.
type Version struct {
	ID     string `json:"version"`
	Config Config `json:"user_config"`
}

// Status is a host's account of one machine at one moment.
type Status struct {
	*Spec
	Host  string
	State State
	// Since is when the machine entered State.
	Since time.Time
	// Epoch grows with every change of State, so that a decision taken on one
	// Status can be refused once the machine has moved on.
	Epoch uint64

	// Addr is where the machine's service listens, while it has a process.
	Addr string
	// Booted is true once the current run has passed all its checks together.
	Booted bool
	// Checks holds the latest results. They are kept while the machine sleeps.
	Checks []CheckResult

	// FreedMB is how much of its memory a suspended machine has given back.
	FreedMB int
	// Preempted is set from when the machine begins to give its room to a higher band, until it goes
	// on or its owner stops it.
	Preempted bool

	// Failures counts the runs in a row that ended early and by themselves.
	Failures int
	// RetryAt is the end of the back-off that follows a failure.
	RetryAt time.Time
	// LastExit is how the previous run ended.
	LastExit *Exit

	// LeasedUntil is when the machine's lease ends, and AwakeUntil when its keep-awake does.
	LeasedUntil, AwakeUntil time.Time

	// Channels counts the clients that are in the machine, as by `rouse exec`.
	Channels int
	// PrewarmDue is set while the machine waits to be prewarmed: booted and then suspended, so
	// that no request has to wait for its boot. The time is when the machine was last used.
	PrewarmDue time.Time
	// Prewarming is set from the start of that boot until the machine sleeps.
	Prewarming bool
	Timings    Timings
	// Slept is how long the machine had slept in all, up to Since.
	Slept Duration
}

// Ready reports whether the machine can take a request now.
func (s *Status) Ready() bool {
	return s.State == Started && s.Booted && FailingServiceCheck(s.Checks) == nil
}

// KeptAwake reports whether a keep-awake request or a channel keeps the machine from sleeping.
func (s *Status) KeptAwake(now time.Time) bool { return s.Channels > 0 || now.Before(s.AwakeUntil) }

// StreamRouse is the LogLine.Stream of notes on how runs began and ended.
const StreamRouse = "rouse"

// LogLine is one line of a machine's output.
type LogLine struct {
	Time    time.Time `json:"time"`
	Machine string    `json:"machine"`
	// Stream is "stdout", "stderr", a VM's "console", or StreamRouse.
	Stream string `json:"stream"`
	Text   string `json:"text"`
}

// ByAge orders machines oldest first, alike on every node.
func ByAge(a, b *Spec) int { return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID)) }

// Update replaces a machine's version.
type Update struct {
	// Version, if set, is the one that the machine must be at.
	Version string
	Config  Config
	Secrets Secrets
	// PreviousSecrets gives the machine the secrets of its previous version, in place of Secrets.
	PreviousSecrets bool
	// Launch also starts the new version, and Cordon keeps requests from it.
	Launch, Cordon bool
	// OnlyBetweenRuns refuses the update, with ErrPrecondition, if it would end a run.
	OnlyBetweenRuns bool
}
