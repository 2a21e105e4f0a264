package supervisor

import (
	"encoding/json"

	"rouse/internal/model/channel"
	"rouse/internal/model/machine"
)

// version covers the messages, run.json and exit.json. A supervisor keeps running while its node is
// upgraded, so a node must speak every earlier version, and no JSON name or value may change.
const version = 1

// Program tells a supervisor what to run.
type Program struct {
	// Dir is the machine's directory, and Run is the number of this run.
	Dir    string `json:"dir"`
	Run    uint64 `json:"run"`
	LogDir string `json:"log_dir"`
	// Resume continues a snapshotted run, instead of beginning a new run.
	Resume bool `json:"resume,omitempty"`
	// Kind is a key of Kinds, or empty for a tree of plain processes. Details is that kind's own
	// config, which only its Workload reads.
	Kind    string          `json:"kind,omitempty"`
	Details json.RawMessage `json:"details,omitempty"`

	// WorkDir, Args, Attach, Env and Marker apply only to a tree of plain processes.
	WorkDir string              `json:"work_dir"`
	Args    []string            `json:"args"`
	Attach  *channel.Attachment `json:"attach,omitempty"`
	// Env is the whole environment except PORT, which the supervisor adds.
	Env []string `json:"env"`
	// Marker is an entry of Env that no other program has. If the supervisor is killed, the node
	// finds the surviving processes by this entry.
	Marker string `json:"marker"`

	// DieWithParent kills the workload when the node that launched it disconnects. The Launcher
	// sets this field.
	DieWithParent bool `json:"tethered"`
}

// verb says what a command asks for.
type verb string

const (
	// A new supervisor's first command has one of these two verbs, and a Program.
	verbLaunch    verb = "launch"
	verbPrecreate verb = "prime" // prepare the workload, then wait for a verbLaunch without a Program

	verbSnapshot       verb = "park" // success is answered by reportExited, and failure by reportDone
	verbCancelSnapshot verb = "stay"
	verbFreeze         verb = "freeze" // only for a tree of processes
	verbThaw           verb = "thaw"   // only for a tree of processes
	verbSignal         verb = "signal"
	verbKill           verb = "kill"
)

// describe returns the verb as an error message should name it.
func (v verb) describe() string {
	switch v {
	case verbSnapshot:
		return "snapshot"
	case verbCancelSnapshot:
		return "cancel the snapshot"
	default:
		return string(v)
	}
}

// command goes from the node to a supervisor, as a line of JSON.
type command struct {
	Version int            `json:"version"`
	ID      uint64         `json:"id"`
	Verb    verb           `json:"verb"`
	Program *Program       `json:"program,omitempty"`
	Signal  machine.Signal `json:"signal,omitempty"`
}

type reportKind string

const (
	reportRunning      reportKind = "running" // the first report on every connection to a running workload
	reportPrecreated   reportKind = "primed"  // answers verbPrecreate
	reportAlreadyBegun reportKind = "taken"   // another supervisor has, or had, this run
	reportFailed       reportKind = "refused" // the workload could not be started
	reportDone         reportKind = "done"    // answers the command with the same ID
	reportExited       reportKind = "exited"  // the last report on every connection
)

// report goes from a supervisor to the node, as a line of JSON.
type report struct {
	Version int        `json:"version"`
	Kind    reportKind `json:"kind"`
	ID      uint64     `json:"id,omitempty"`
	Run     uint64     `json:"run,omitempty"`
	// Frozen lists the processes of a frozen tree, parents first.
	Frozen []int  `json:"frozen,omitempty"`
	Addr   string `json:"addr,omitempty"`
	// HasAgent is set in a reportRunning, except by the supervisors of release 1.0.0.
	HasAgent bool `json:"agent,omitempty"`
	// Snapshotted is set in a reportExited if only the supervisor is ending, and not the run.
	Snapshotted bool          `json:"parked,omitempty"`
	Error       string        `json:"error,omitempty"`
	Exit        *machine.Exit `json:"exit,omitempty"`
}
