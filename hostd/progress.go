package hostd

import (
	"time"

	"rouse/hostd/internal/journal"
	"rouse/internal/model/machine"
)

// What the log holds for each machine. The newest spec and the newest progress
// are all that a restart needs.
var (
	specStream     = journal.Stream[*machine.Spec]{Tag: 's', Keep: 1}
	progressStream = journal.Stream[progress]{Tag: 'p', Keep: 4}
	eventStream    = journal.Stream[machine.Event]{Tag: 'e', Keep: 50}
	leaseStream    = journal.Stream[leases]{Tag: 'c', Keep: 1}
	// previousSecretsStream has the secrets of the version before, for a rollback.
	previousSecretsStream = journal.Stream[machine.Secrets]{Tag: 'f', Keep: 1}
)

// progress is appended when an operation begins and after each of its steps.
type progress struct {
	State machine.State `json:"state"`
	Since time.Time     `json:"since"`
	// Run numbers the machine's latest run, and Live says that it has not ended.
	// The next run's number is thus on disk before it begins, which is what
	// makes a repeated launch harmless and an unrecorded one possible to find.
	Run      uint64    `json:"run,omitempty"`
	Live     bool      `json:"live,omitempty"`
	RunSince time.Time `json:"run_since,omitzero"`
	// FreedMB is set while the machine is suspended.
	FreedMB  int              `json:"freed_mb,omitempty"`
	Failures int              `json:"failures,omitempty"`
	RetryAt  time.Time        `json:"retry_at,omitzero"`
	LastExit *machine.Exit    `json:"last_exit,omitempty"`
	Slept    machine.Duration `json:"slept,omitempty"`
	// Restored is set for a machine from a backup, until its files are known to be there.
	Restored bool `json:"restored,omitempty"`
	// Intent is the unfinished operation, if there is one.
	Intent intent `json:"intent,omitzero"`
}

// intent is an operation with all it needs to go on after a crash.
type intent struct {
	Operation operationName  `json:"operation"`
	Source    machine.Source `json:"source"`
	// Done is the last step that has finished.
	Done string `json:"done,omitempty"`
	// Launch lets the operation begin a new run.
	Launch bool          `json:"launch,omitempty"`
	Stop   machine.Stop  `json:"stop,omitzero"`
	Next   *machine.Spec `json:"next,omitempty"`
	// VolumeGB is the size to extend its volume to.
	VolumeGB int `json:"volume_gb,omitempty"`
}

func (p *progress) busy() bool { return p.Intent.Operation != "" }

// commit appends the machine's progress, and whatever else the log lacks.
func (m *machineActor) commit() error {
	id := m.spec.ID
	changes := []journal.Change{progressStream.Append(id, m.progress)}
	if m.spec != m.journaledSpec {
		changes = append(changes, specStream.Append(id, m.spec))
	}
	if m.journaledSpec == nil && m.leases.Lease.Nonce != "" { // nothing changes the claims before this
		changes = append(changes, leaseStream.Append(id, m.leases))
	} else if m.journaledSpec != nil && m.journaledSpec.Version != m.spec.Version {
		changes = append(changes, previousSecretsStream.Append(id, m.journaledSpec.Secrets))
	}
	for _, event := range m.pendingEvents {
		changes = append(changes, eventStream.Append(id, event))
	}
	if err := m.host.commit(changes...); err != nil {
		return err
	}
	m.journaledSpec = m.spec
	m.pendingEvents = nil
	m.setFlag(&m.journaled, true)
	return nil
}

// previousSecrets returns the current ones if the machine was never updated.
func (m *machineActor) previousSecrets() (machine.Secrets, error) {
	former, err := previousSecretsStream.Newest(m.host.journal, m.spec.ID, 1)
	return append(former, m.spec.Secrets)[0], err
}

func (h *Host) commit(changes ...journal.Change) error {
	if err := h.fault("commit"); err != nil {
		return err
	}
	began := time.Now()
	err := h.journal.Commit(changes...)
	h.metrics.commits.Observe(time.Since(began).Seconds())
	return err
}

func (h *Host) fault(point string) error {
	if h.opts.fault == nil {
		return nil
	}
	return h.opts.fault(point)
}
