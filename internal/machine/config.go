package machine

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"time"
)

// Config describes what a machine runs and when it sleeps. A zero field means
// its default; read such fields through the methods, which apply the defaults.
type Config struct {
	Image    string            `json:"image"`
	Env      map[string]string `json:"env,omitempty"`
	Init     Init              `json:"init"`
	Guest    Guest             `json:"guest,omitzero"`
	Metadata map[string]string `json:"metadata,omitempty"`
	Services []Service         `json:"services,omitempty"`
	Mounts   []Mount           `json:"mounts,omitempty"`
	Restart  Restart           `json:"restart,omitzero"`
	Stop     Stop              `json:"stop_config,omitzero"`
	Wake     Wake              `json:"wake,omitzero"`
	// Standbys makes the machine a standby for those with these ids.
	Standbys []string `json:"standbys,omitempty"`
}

// The environment and metadata keys that deploys write.
const (
	EnvPrimaryRegion     = "PRIMARY_REGION"
	EnvProcessGroup      = "FLY_PROCESS_GROUP"
	MetadataProcessGroup = "fly_process_group"
)

// Service returns the machine's first service, or nil if it takes no visitors. Its
// settings for sleep and concurrency are the whole machine's.
func (c *Config) Service() *Service {
	if len(c.Services) == 0 {
		return nil
	}
	return &c.Services[0]
}

// AddrOf returns where one of the services listens, given where the first does. That may
// be any port, and the others are at their internal ports on the same address.
func (c *Config) AddrOf(service int, first string) string {
	host, _, err := net.SplitHostPort(first)
	if port := c.Services[service].Listens(); err == nil && port != c.Services[0].Listens() {
		return net.JoinHostPort(host, strconv.Itoa(port))
	}
	return first
}

// Init is the command of a machine.
type Init struct {
	Exec       []string `json:"exec,omitempty"`
	Entrypoint []string `json:"entrypoint,omitempty"`
	Cmd        []string `json:"cmd,omitempty"`
}

// Command returns exec, or else the entrypoint followed by cmd.
func (i Init) Command() []string {
	if len(i.Exec) > 0 {
		return i.Exec
	}
	return append(append([]string(nil), i.Entrypoint...), i.Cmd...)
}

// Guest is the size of a machine.
type Guest struct {
	CPUKind  string `json:"cpu_kind,omitempty"`
	CPUs     int    `json:"cpus,omitempty"`
	MemoryMB int    `json:"memory_mb,omitempty"`
}

// Memory returns the machine's memory in MB.
func (g Guest) Memory() int { return cmp.Or(g.MemoryMB, 256) }

// RestartPolicy says which exits are followed by a restart.
type RestartPolicy string

// The restart policies. The default is RestartOnFailure.
const (
	RestartNo        RestartPolicy = "no"
	RestartAlways    RestartPolicy = "always"
	RestartOnFailure RestartPolicy = "on-failure"
)

// Restart is what a host does when a machine exits unasked.
type Restart struct {
	Policy     RestartPolicy `json:"policy,omitempty"`
	MaxRetries int           `json:"max_retries,omitempty"`
}

// Retries returns how many failures in a row on-failure restarts.
func (r Restart) Retries() int { return cmp.Or(r.MaxRetries, 10) }

// Stop is how a machine is asked to exit.
type Stop struct {
	Signal  Signal   `json:"signal,omitempty"`
	Timeout Duration `json:"timeout,omitempty"`
}

// Or fills what s leaves unset from fallback, and then from the defaults.
func (s Stop) Or(fallback Stop) Stop {
	return Stop{
		Signal:  cmp.Or(s.Signal, fallback.Signal, "SIGINT"),
		Timeout: cmp.Or(s.Timeout, fallback.Timeout, Duration(5*time.Second)),
	}
}

// Wake is the [wake] table: how long machines stay up and requests are held, and
// where machines may be placed.
type Wake struct {
	Idle Duration `json:"idle,omitempty"`
	// StopAfter is zero for a suspended machine that is never stopped.
	StopAfter Duration `json:"stop_after,omitempty"`
	Budget    Duration `json:"budget,omitempty"`
	MaxHeld   int      `json:"max_held,omitempty"`
	// Patience is the extra wait accepted to stay in the nearest region.
	Patience Duration `json:"patience,omitempty"`
	// Regions is where requests may place machines, up to MaxMachines in each.
	// Empty means the primary region.
	Regions     []string `json:"regions,omitempty"`
	MaxMachines int      `json:"max_machines,omitempty"`
	// DestroyAfter is how long a machine that a request placed may sleep.
	DestroyAfter Duration `json:"destroy_after,omitempty"`
	// HostLabels are those that a host needs to take the machine.
	HostLabels map[string]string `json:"host_labels,omitempty"`
	// Isolation rules out hosts with only weaker drivers.
	Isolation Isolation `json:"isolation,omitempty"`
	// Standby is false if deploys are to keep none.
	Standby *bool `json:"standby,omitempty"`
	// Public is false if only other apps may reach the app, and AllowFrom names those
	// that may, or has "*" for all.
	Public    *bool    `json:"public,omitempty"`
	AllowFrom []string `json:"allow_from,omitempty"`
}

// IsPublic reports whether visitors may reach the app.
func (w *Wake) IsPublic() bool { return w.Public == nil || *w.Public }

// Allows reports whether another app may reach this one by its private name.
func (w *Wake) Allows(caller string) bool {
	return slices.Contains(w.AllowFrom, caller) || slices.Contains(w.AllowFrom, "*")
}

// WithDefaults returns w with every unset field at its default.
func (w Wake) WithDefaults() Wake {
	w.Idle = cmp.Or(w.Idle, Duration(5*time.Minute))
	w.Budget = cmp.Or(w.Budget, Duration(30*time.Second))
	w.MaxHeld = cmp.Or(w.MaxHeld, 1000)
	w.Patience = cmp.Or(w.Patience, Duration(250*time.Millisecond))
	w.MaxMachines = cmp.Or(w.MaxMachines, 1)
	w.DestroyAfter = cmp.Or(w.DestroyAfter, Duration(24*time.Hour))
	return w
}
