package directory

import (
	"cmp"
	"errors"
	"time"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// The kinds of record that a node owns, and that only that node writes.
const (
	KindNode      = "node"
	KindSpec      = "spec"
	KindCondition = "state"
	KindLoad      = "load"
	KindVolume    = "volume"
	KindKeptLogs  = "logs"
)

// The kinds of shared record, which any node may write.
const (
	KindApp          = "app"
	KindNodeOverride = "ruling"
	KindRetirement   = "retired"
)

// NodeRecord is what a node publishes about itself.
type NodeRecord struct {
	cluster.Node
	// BootID is new at each start of the node, and DiskID with each new data directory.
	BootID string `json:"boot"`
	DiskID string `json:"disk"`
	// KnowsFloors is set by a node that understands the floors of a shared.Clock.
	KnowsFloors bool `json:"floors,omitempty"`
	// HeardAt is when this node received the record.
	HeardAt time.Time `json:"-"`
}

// NodeOverride is what operators have decided about a node. It is a shared record, so it can
// be written while the node is down.
type NodeOverride struct {
	Cordoned bool `json:"cordoned,omitempty"`
	// A node whose DiskID is in RemovedDisks is left out of the view, with its machines.
	RemovedDisks []string `json:"removed_disks,omitempty"`
}

// Retirement asks a host to give up a machine as soon as the host learns of it. The record's
// name is the machine's version, so it no longer applies once the machine is updated.
type Retirement struct {
	Host    string `json:"host"`
	Machine string `json:"machine"`
}

func checkNameMatchesKey(nameInKey, name string) error {
	if name != nameInKey {
		return errors.New("its key and its value have different names")
	}
	return machine.CheckName("the name", name)
}

func checkSpec(id string, spec *machine.Spec) error {
	return cmp.Or(checkNameMatchesKey(id, spec.ID), machine.CheckName("the app's name", spec.App))
}
