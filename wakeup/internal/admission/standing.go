package admission

// Standing is the set of things that a host could do for a request at one moment. A gate
// knows its own standing exactly, and an edge estimates it from gossip. Every refusal
// carries the gate's, which corrects the estimate. The bits travel between nodes.
type Standing uint8

// The bits of a Standing.
const (
	// BelowSoftLimit means that a running machine is under its soft limit.
	BelowSoftLimit Standing = 1 << iota
	// BelowHardLimit means that a running machine is under its hard limit.
	BelowHardLimit
	// Wakeable means that a machine could be woken, or is starting and has fewer requests
	// waiting for it than its soft limit.
	Wakeable
	// Booting means that a machine is starting, and has fewer requests waiting for it than
	// its hard limit.
	Booting
	// Waitable means that a wait at the gate might end in admission.
	Waitable
	// NoRoomToWake means that the host lacks the resources to wake its sleeping machines.
	NoRoomToWake
	// NoMachines means that the host has no machine that the request accepts.
	NoMachines
)

// Has reports whether s has any of the given bits.
func (s Standing) Has(bits Standing) bool { return s&bits != 0 }

// DependsOn returns the bits that a gate has denied when it refuses the need.
func (n Need) DependsOn() Standing {
	switch n {
	case NeedSpare:
		return BelowSoftLimit
	case NeedRoom, NeedQuiet:
		return BelowSoftLimit | BelowHardLimit
	case NeedWake:
		return BelowSoftLimit | Wakeable
	default:
		return BelowSoftLimit | BelowHardLimit | Wakeable | Booting | Waitable
	}
}

// Availability is what one machine could do for a request. A host's Standing is the union
// of what its machines' availabilities give, on an edge and in a gate alike.
type Availability uint8

// The availabilities.
const (
	// Unavailable is a machine that is full, failing, or not allowed to wake.
	Unavailable Availability = iota
	// Ready is a running machine under its soft limit, and Loaded one between that and its hard limit.
	Ready
	Loaded
	// ScalingDown is a running machine that is finishing its requests in order to sleep.
	ScalingDown
	// Starting is a machine that is about to be ready.
	Starting
	// ShuttingDown is a machine that is being stopped, suspended or replaced, and may be woken afterwards.
	ShuttingDown
	// Asleep is a stopped or suspended machine that may be woken.
	Asleep
	// AsleepWithoutRoom is a sleeping machine that its host has just had no room to wake.
	AsleepWithoutRoom
)

var standings = [...]Standing{
	Ready:             BelowSoftLimit | BelowHardLimit,
	Loaded:            BelowHardLimit,
	ScalingDown:       Wakeable,
	Starting:          Wakeable | Booting,
	ShuttingDown:      Wakeable,
	Asleep:            Wakeable,
	AsleepWithoutRoom: NoRoomToWake,
}

// Standing returns what the machine adds to its host's standing, if no request waits for it yet.
func (a Availability) Standing() Standing { return standings[a] }
