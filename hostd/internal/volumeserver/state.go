package volumeserver

import "time"

// Duty is what a server does about the other copy of its volume.
type Duty string

// A server whose volume has a map of regions has no duty until it is given one, and serves nobody.
const (
	// Single has no other copy.
	Single Duty = "single"
	// Alone is a primary that records what it changes, sends that if it has a link, and waits for no mirror.
	Alone Duty = "alone"
	// Paired is a primary that acknowledges no flush before its mirror has.
	Paired Duty = "paired"
	// Mirror takes its partner's writes, and no machine's.
	Mirror Duty = "mirror"
)

func (d Duty) isPrimary() bool { return d == Single || d == Alone || d == Paired }

// Role is a server's part in one epoch.
type Role struct {
	Epoch uint64 `json:"epoch"`
	Duty  Duty   `json:"duty"`
	// Partner is the id of the other copy.
	Partner string `json:"partner,omitempty"`
	// Era is as in machine.Roles. After a forced promotion no map of regions is trusted.
	Era uint64 `json:"era,omitempty"`
}

// replaces reports whether a server may go from old to r. Only a later epoch ends a pairing,
// so no late or repeated order can make a primary acknowledge a flush alone.
func (r Role) replaces(old Role) bool {
	return old.Duty == "" || r.Epoch > old.Epoch || r.Epoch == old.Epoch && old.Duty == Alone && r.Duty == Paired
}

// State is what a server tells its clients.
type State struct {
	Role
	Mounted bool `json:"mounted,omitempty"`
	// Active is set from a Wake for a machine until Rest.
	Active bool `json:"active,omitempty"`
	// Linked is set while a primary has a link to its mirror, and CaughtUp once that has been sent all that it lacked.
	Linked      bool  `json:"linked,omitempty"`
	CaughtUp    bool  `json:"caught_up,omitempty"`
	BehindBytes int64 `json:"behind_bytes,omitempty"`
	// LinkError is why the last link ended.
	LinkError string `json:"link_error,omitempty"`
	// FailedMirror is the id of the last mirror to say that its disk has failed.
	FailedMirror string `json:"failed_mirror,omitempty"`
	// Starved is set while a paired primary needs its mirror, and that does not answer.
	Starved bool `json:"starved,omitempty"`
	// PrimarySilent is set on a mirror whose primary's beats have stopped, although its machine was awake.
	PrimarySilent bool `json:"primary_silent,omitempty"`
	// Paused is set while the machine must not run, since the mirror may have taken over.
	Paused bool `json:"paused,omitempty"`
	// CutOff, if set, is why every read and write fails until the volume is unmounted.
	CutOff string `json:"cut_off,omitempty"`
	// Torn is set while a mirror is part old and part new, and so of no use.
	Torn bool `json:"torn,omitempty"`
	// Failure is the first error of a mirrored copy's own disk. Nothing goes to or comes from the other copy after that.
	Failure string `json:"failure,omitempty"`
}

// A paired primary's machine runs only under a lease, which each answered beat renews. The lease
// stops reads and outgoing calls. Writes are safe without it.
const (
	beatInterval = 100 * time.Millisecond
	leaseTime    = time.Second
	// A successor waits leaseMargin longer, for the old machine to be frozen.
	leaseMargin = 2 * beatInterval

	// Beats are counted, and not time, so that a primary which was itself stalled does not blame its mirror.
	// After so many without an answer the primary is starved, and then drops the link.
	starvedBeats = 4
	deadBeats    = 20
	// After so many in which no flush gets through, the primary is starved, and then its machine is cut off.
	slowBeats   = 100
	cutOffBeats = 300

	// sendTimeout is how long the other copy may refuse to take data.
	sendTimeout = slowBeats * beatInterval
)
