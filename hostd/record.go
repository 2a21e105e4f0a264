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
	claimStream    = journal.Stream[claims]{Tag: 'c', Keep: 1}
	// formerStream has the secrets of the version before, for a rollback.
	formerStream = journal.Stream[machine.Secrets]{Tag: 'f', Keep: 1}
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
func (m *managed) commit() error {
	id := m.spec.ID
	changes := []journal.Change{progressStream.Append(id, m.progress)}
	if m.spec != m.loggedSpec {
		changes = append(changes, specStream.Append(id, m.spec))
	}
	if m.loggedSpec == nil && m.claims.Lease.Nonce != "" { // nothing changes the claims before this
		changes = append(changes, claimStream.Append(id, m.claims))
	} else if m.loggedSpec != nil && m.loggedSpec.Version != m.spec.Version {
		changes = append(changes, formerStream.Append(id, m.loggedSpec.Secrets))
	}
	for _, event := range m.unlogged {
		changes = append(changes, eventStream.Append(id, event))
	}
	if err := m.host.write(changes...); err != nil {
		return err
	}
	m.loggedSpec = m.spec
	m.unlogged = nil
	m.setFlag(&m.logged, true)
	return nil
}

// formerSecrets returns the current ones if the machine was never updated.
func (m *managed) formerSecrets() (machine.Secrets, error) {
	former, err := formerStream.Newest(m.host.journal, m.spec.ID, 1)
	return append(former, m.spec.Secrets)[0], err
}

func (h *Host) write(changes ...journal.Change) error {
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
