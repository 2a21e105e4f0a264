// Package directory decodes the replicated records about nodes, machines, volumes and apps,
// and indexes them in memory for lookups. Each record is decoded by itself, so a record that
// is bad or of an unknown kind hides only what it describes.
package directory

import (
	"log/slog"
	"maps"
	"sync"

	"rouse/gossip/internal/record"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// Ref identifies a machine or a volume by its host and id, or a record by its owner and key.
// Host is empty for a shared record.
type Ref struct{ Host, Name string }

// Changes says what a reader of the directory has to read again.
type Changes struct {
	Machines map[Ref]bool
	// Apps holds the apps whose machines have changed.
	Apps map[string]bool
	// Nodes is set if a node's record or its override has changed.
	Nodes bool
	// Shared is set if a shared record has changed, or a node's removal has begun or ceased
	// to apply. Either may change the list of apps.
	Shared bool
}

// NoChanges returns an empty Changes, whose maps can be written to.
func NoChanges() Changes { return Changes{Machines: map[Ref]bool{}, Apps: map[string]bool{}} }

// Directory is one node's index of the cluster. It is safe for concurrent use.
type Directory struct {
	logger *slog.Logger

	mu        sync.RWMutex // guards the fields below
	nodes     map[string]*NodeRecord
	overrides map[string]*NodeOverride // by node name
	apps      map[string]*cluster.App

	machines      map[Ref]machineRecords
	machinesByApp map[string]map[Ref]bool
	hostOf        map[string]string             // by machine id
	totals        map[string]cluster.HostTotals // by host
	// tombstones holds the machines with auto_destroy that were recently destroyed, by id.
	tombstones  map[string]cluster.Listing
	retirements map[string]*Retirement // by machine version
	releases    map[string]appReleases // by app

	volumes      map[Ref]*machine.Volume
	volumesByApp map[string]map[Ref]bool
	keptLogs     map[string]map[Ref]bool // by app id

	// problems holds the error of each record that cannot be read.
	problems map[Ref]string
	changes  Changes
}

// New returns an empty Directory.
func New(logger *slog.Logger) *Directory {
	return &Directory{
		logger:        logger,
		nodes:         map[string]*NodeRecord{},
		overrides:     map[string]*NodeOverride{},
		apps:          map[string]*cluster.App{},
		machines:      map[Ref]machineRecords{},
		machinesByApp: map[string]map[Ref]bool{},
		hostOf:        map[string]string{},
		totals:        map[string]cluster.HostTotals{},
		tombstones:    map[string]cluster.Listing{},
		retirements:   map[string]*Retirement{},
		releases:      map[string]appReleases{},
		volumes:       map[Ref]*machine.Volume{},
		volumesByApp:  map[string]map[Ref]bool{},
		keptLogs:      map[string]map[Ref]bool{},
		problems:      map[Ref]string{},
		changes:       NoChanges(),
	}
}

// Put takes a record's newest value, which is nil for a deletion. host is the node that owns
// the record, and is empty for a shared record.
func (d *Directory) Put(host, key string, value []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	kind, name := record.SplitKey(key)
	var err error
	if host == "" {
		err = d.putSharedLocked(kind, name, value)
	} else {
		err = d.putOwnedLocked(kind, Ref{host, name}, value)
	}
	if value == nil {
		err = nil // a deleted record is no problem, even if its kind is unknown
	}
	d.setProblemLocked(Ref{host, key}, err)
}

func (d *Directory) putSharedLocked(kind, name string, value []byte) error {
	d.changes.Shared = true
	switch kind {
	case KindApp:
		return d.putAppLocked(name, value)
	case KindNodeOverride:
		return d.putOverrideLocked(name, value)
	case KindRetirement:
		return d.putRetirementLocked(name, value)
	}
	return record.ErrUnknownKind
}

func (d *Directory) putOwnedLocked(kind string, ref Ref, value []byte) error {
	switch kind {
	case KindNode:
		return d.putNodeLocked(ref.Host, value)
	case KindVolume:
		return d.putVolumeLocked(ref, value)
	case KindKeptLogs:
		return d.putKeptLogsLocked(ref, value)
	case KindSpec, KindCondition, KindLoad:
		return d.putMachineRecordLocked(kind, ref, value)
	}
	return record.ErrUnknownKind
}

// TakeChanges returns what has changed since the last call.
func (d *Directory) TakeChanges() Changes {
	d.mu.Lock()
	defer d.mu.Unlock()
	changes := d.changes
	d.changes = NoChanges()
	return changes
}

// Problems returns what is wrong with each record that cannot be read.
func (d *Directory) Problems() map[Ref]string {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return maps.Clone(d.problems)
}

// SetProblem lists a shared record that another package failed to decode among the Problems.
// A nil err takes the record off the list.
func (d *Directory) SetProblem(key string, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.setProblemLocked(Ref{Name: key}, err)
}

func (d *Directory) setProblemLocked(ref Ref, err error) {
	if err == nil {
		delete(d.problems, ref)
		return
	}
	if d.problems[ref] == "" {
		d.logger.Warn("a record cannot be read, and is left out of the view", "host", ref.Host, "key", ref.Name, "error", err)
	}
	d.problems[ref] = err.Error()
}
