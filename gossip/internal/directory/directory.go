// Package directory is what the replicated records mean: the cluster's nodes,
// apps and machines, in memory. Each record is read by itself, so one that is
// bad or unknown costs only what it describes.
package directory

import (
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// Ref names a record, or a machine by its id. Shared records have no Host.
type Ref struct{ Host, Name string }

// machineRecords is a machine's records. It is listed once it has a spec and a condition.
type machineRecords struct {
	spec      *machine.Spec
	condition *machine.Condition
	load      *cluster.Load
	heardAt   time.Time
}

// Changes says what to read again.
type Changes struct {
	Machines map[Ref]bool
	// Apps holds the apps whose machines have changed.
	Apps map[string]bool
	// Domains holds host names.
	Domains map[string]bool
	// Nodes and Shared are set if any such record has changed.
	Nodes, Shared bool
}

// Directory is safe for concurrent use.
type Directory struct {
	logger *slog.Logger

	mu           sync.RWMutex // guards the rest
	nodes        map[string]*NodeRecord
	apps         map[string]*cluster.App
	overrides    map[string]*NodeOverride
	retirements  map[string]*Retirement
	machines     map[Ref]machineRecords
	volumes      map[string]*machine.Volume // by host and id
	volumesByApp perApp[machine.Volume]
	byApp        map[string]map[Ref]bool
	hostOf       map[string]string
	problems     map[Ref]string
	changes      Changes
	trust
	appRecords
	// tombstones has the machines with auto_destroy that have just gone, by id.
	tombstones map[string]cluster.Listing
}

// New returns an empty Directory.
func New(logger *slog.Logger) *Directory {
	d := &Directory{
		logger: logger, nodes: map[string]*NodeRecord{}, apps: map[string]*cluster.App{}, trust: newTrust(),
		appRecords: appRecords{perApp[machine.Secret]{}, perApp[cluster.Release]{}}, tombstones: map[string]cluster.Listing{},
		overrides: map[string]*NodeOverride{}, retirements: map[string]*Retirement{}, volumes: map[string]*machine.Volume{}, volumesByApp: perApp[machine.Volume]{},
		machines: map[Ref]machineRecords{}, byApp: map[string]map[Ref]bool{}, hostOf: map[string]string{}, problems: map[Ref]string{},
	}
	d.TakeChanges()
	return d
}

// Put takes a record's newest value, which is nil if it has gone. host is empty
// for a shared record.
func (d *Directory) Put(host, key string, value []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	kind, name, _ := strings.Cut(key, "/")
	var err error
	if host == "" {
		err = d.putSharedLocked(kind, name, value)
	} else {
		err = d.putOwnedLocked(Ref{host, name}, kind, value)
	}
	ref := Ref{host, key}
	if err == nil || value == nil {
		delete(d.problems, ref)
		return
	}
	if d.problems[ref] == "" {
		d.logger.Warn("a record cannot be read, and is left out of the view", "host", host, "key", key, "error", err)
	}
	d.problems[ref] = err.Error()
}

// ReuseSpec replaces the copy of a spec that was just put with the original, to save its memory.
func (d *Directory) ReuseSpec(host string, spec *machine.Spec) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if p := d.machines[Ref{host, spec.ID}]; p.spec != nil {
		p.spec = spec
		d.machines[Ref{host, spec.ID}] = p
	}
}

var (
	errUnknownKind = errors.New("this release does not know its kind")
	errBadHash     = errors.New("its hash is not a SHA-256")
)

func (d *Directory) putSharedLocked(kind, name string, value []byte) error {
	d.changes.Shared = true
	switch kind {
	case KindApp:
		return putIn(d.apps, name, value, func(app *cluster.App) error { return checkNameMatchesKey(name, app.Name) })
	case KindSecret:
		return d.secrets.put(name, value)
	case KindRelease:
		app, _, _ := strings.Cut(name, "/")
		d.changes.Apps[app] = true // some of its machines may be outdated now
		return d.releases.put(name, value)
	case KindNodeOverride:
		defer d.nodeChangedLocked(name, d.removedLocked(name))
		return putIn(d.overrides, name, value, nil)
	case KindRetirement:
		err := putIn(d.retirements, name, value, nil)
		if r := d.retirements[name]; r != nil {
			d.listLocked(Ref{r.Host, r.Machine}, d.machines[Ref{r.Host, r.Machine}])
		}
		return err
	}
	return d.putTrustLocked(kind, name, value)
}

// nodeChangedLocked follows a change that may have hidden a node's machines, or shown them.
func (d *Directory) nodeChangedLocked(name string, wasRemoved bool) {
	d.changes.Nodes = true
	if wasRemoved == d.removedLocked(name) {
		return
	}
	d.changes.Shared = true
	for ref, p := range d.machines {
		if ref.Host == name && p.spec != nil {
			d.changes.Apps[p.spec.App] = true
			d.changes.Machines[ref] = true
		}
	}
}

func (d *Directory) removedLocked(name string) bool {
	node := d.nodes[name]
	ruling := d.overrides[name]
	return node != nil && ruling != nil && slices.Contains(ruling.RemovedDisks, node.DiskID)
}

func putIn[T any](records map[string]*T, name string, value []byte, check func(*T) error) error {
	decoded, err := decode(value, check)
	records[name] = decoded
	if decoded == nil {
		delete(records, name)
	}
	return err
}

func (d *Directory) putOwnedLocked(ref Ref, kind string, value []byte) (err error) {
	p := d.machines[ref]
	switch kind {
	case KindNode:
		defer d.nodeChangedLocked(ref.Host, d.removedLocked(ref.Host))
		return putIn(d.nodes, ref.Host, value, func(node *NodeRecord) error {
			node.HeardAt = time.Now()
			return checkNameMatchesKey(ref.Host, node.Name)
		})
	case KindVolume:
		return d.putVolumeLocked(ref, value)
	case KindSpec:
		if value == nil && p.spec != nil && p.spec.Config.AutoDestroy {
			d.addTombstoneLocked(p.spec, ref.Host)
		}
		p.spec, err = decode(value, func(spec *machine.Spec) error { return checkSpec(ref.Name, spec) })
	case KindCondition:
		p.condition, err = decode[machine.Condition](value, nil)
	case KindLoad:
		p.load, err = decode[cluster.Load](value, nil)
	default:
		return errUnknownKind
	}
	if kind != KindLoad {
		p.heardAt = time.Now()
	}
	d.unlistLocked(ref)
	d.listLocked(ref, p)
	return err
}

func (d *Directory) unlistLocked(ref Ref) {
	old := d.machines[ref]
	delete(d.machines, ref)
	if old.spec == nil {
		return
	}
	app := old.spec.App
	d.changes.Apps[app] = true
	d.changes.Machines[ref] = true
	delete(d.byApp[app], ref)
	if len(d.byApp[app]) == 0 {
		delete(d.byApp, app)
	}
	if d.hostOf[ref.Name] == ref.Host {
		delete(d.hostOf, ref.Name)
	}
}

func (d *Directory) listLocked(ref Ref, p machineRecords) {
	if p.spec != nil || p.condition != nil || p.load != nil {
		d.machines[ref] = p
	}
	if p.spec == nil || p.condition == nil {
		return
	}
	app := p.spec.App
	d.changes.Apps[app] = true
	d.changes.Machines[ref] = true
	if d.byApp[app] == nil {
		d.byApp[app] = map[Ref]bool{}
	}
	d.byApp[app][ref], d.hostOf[ref.Name] = true, ref.Host
}

// TakeChanges returns what has changed since the last call.
func (d *Directory) TakeChanges() Changes {
	d.mu.Lock()
	defer d.mu.Unlock()
	changes := d.changes
	d.changes = Changes{Machines: map[Ref]bool{}, Apps: map[string]bool{}, Domains: map[string]bool{}}
	return changes
}
