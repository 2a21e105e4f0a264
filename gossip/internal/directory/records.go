package directory

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// A record's key is its kind, a slash and a name. Its value is a version byte
// and JSON. A node passes on records that it cannot read, and does not use them.
const valueVersion = 1

// The kinds of record. The first five have a host, and the rest are shared.
const (
	KindNode         = "node"
	KindSpec         = "spec"
	KindCondition    = "state"
	KindLoad         = "load"
	KindVolume       = "volume"
	KindApp          = "app"
	KindNodeOverride = "ruling"
	KindRetirement   = "retired"
	KindToken        = "token"
	KindDataKey      = "datakey"
	KindDomain       = "domain"
	KindIssuance     = "issuance"
	KindCertificate  = "certificate"
	KindSecret       = "secret"
	KindRelease      = "release"
	KindACME         = "acme"
)

// NodeRecord is the record of a node, for one start of it.
type NodeRecord struct {
	cluster.Node
	BootID  string    `json:"boot"`
	DiskID  string    `json:"disk"`
	HeardAt time.Time `json:"-"`
}

// NodeOverride is what operators have decided about the node of some name.
type NodeOverride struct {
	Cordoned bool `json:"cordoned,omitempty"`
	// A node on one of RemovedDisks is left out of the view, with its machines.
	RemovedDisks []string `json:"removed_disks,omitempty"`
}

// Retirement is the record of a machine that is to go when its host hears of it. Its
// name is the machine's version, so an update ends it.
type Retirement struct {
	Host    string `json:"host"`
	Machine string `json:"machine"`
}

// TokenRecord stands for a token.
type TokenRecord struct {
	cluster.Token
	SHA256 []byte `json:"sha256"`
	// Revoked is for a node's own token. Any other is deleted.
	Revoked bool `json:"revoked,omitempty"`
}

// DataKey is a key for sealing, wrapped in one cluster key.
type DataKey struct {
	Wrapped []byte `json:"wrapped"`
	// MadeUnder is set in its first record, to the fingerprints that its maker had.
	MadeUnder []string `json:"made_under,omitempty"`
}

// Key returns the key of a record.
func Key(kind, name string) string { return kind + "/" + name }

// Encode returns the value of a record.
func Encode[T any](value T) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		return []byte{valueVersion} // every node will report it as a bad record
	}
	return append([]byte{valueVersion}, data...)
}

// decode returns nil for a deletion, and for a value that it refuses.
func decode[T any](value []byte, check func(*T) error) (*T, error) {
	if len(value) == 0 {
		return nil, nil
	}
	if value[0] != valueVersion {
		return nil, fmt.Errorf("it has format %d, and this release reads %d", value[0], valueVersion)
	}
	decoded := new(T)
	err := json.Unmarshal(value[1:], decoded)
	if err == nil && check != nil {
		err = check(decoded)
	}
	if err != nil {
		return nil, err
	}
	return decoded, nil
}

func checkNameMatchesKey(key, name string) error {
	if name != key {
		return errors.New("its key and its value have different names")
	}
	return machine.CheckName("the name", name)
}

func checkSpec(id string, spec *machine.Spec) error {
	return cmp.Or(checkNameMatchesKey(id, spec.ID), machine.CheckName("the app's name", spec.App))
}
