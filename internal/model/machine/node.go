package machine

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"maps"
	"net/netip"
	"slices"
	"time"
)

// Node is what a node tells the cluster of itself.
type Node struct {
	Name   string `json:"name"`
	Region string `json:"region"`
	// An edge takes visitors' requests, and a host runs machines.
	Edge    bool     `json:"edge"`
	Host    bool     `json:"host"`
	Drivers []Driver `json:"drivers,omitempty"`
	Release string   `json:"release,omitempty"`
	// Arch is its CPU's, as Go and OCI name it.
	Arch     string            `json:"arch,omitempty"`
	Labels   map[string]string `json:"labels,omitempty"`
	Capacity Resources         `json:"capacity"`
	// Addr is where its cluster ports begin. A node that stands alone has none.
	Addr netip.AddrPort `json:"addr,omitzero"`
	Mesh Mesh           `json:"mesh,omitzero"`
	// Keys has the fingerprints of its cluster keys, with the one in use first.
	Keys []string `json:"keys,omitempty"`
	// HTTP and HTTPS are where an edge listens for visitors, and TCPPorts the ports
	// that it opens for apps that ask.
	HTTP     string     `json:"http,omitempty"`
	HTTPS    string     `json:"https,omitempty"`
	TCPPorts PortRanges `json:"tcp_ports,omitempty"`
	// StartedAt is by its own clock.
	StartedAt time.Time `json:"started_at,omitzero"`
	// Leaving is set by a node that shuts down, and is expected back.
	Leaving bool `json:"leaving,omitempty"`
}

// Mesh is one start of a node in the WireGuard mesh.
type Mesh struct {
	// Key is its public key, and Addr where its ports begin inside.
	Key   string         `json:"key"`
	Addr  netip.AddrPort `json:"addr"`
	Since time.Time      `json:"since"`
}

// PrivateAddr returns where the node's ports begin for all traffic but gossip.
func (n *Node) PrivateAddr() netip.AddrPort { return cmp.Or(n.Mesh.Addr, n.Addr) }

// MissingLabels returns the wanted labels that the node lacks, as KEY=VALUE.
func (n *Node) MissingLabels(wanted map[string]string) (missing []string) {
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		if value, ok := n.Labels[key]; !ok || value != wanted[key] {
			missing = append(missing, key+"="+wanted[key])
		}
	}
	return missing
}

// Member is a node as one node sees it, which may be itself.
type Member struct {
	Node
	Alive bool
	// NoTunnel is set while the mesh has no working tunnel to it.
	NoTunnel bool
	// HeardAt is when this node got its record, and so when it heard of Leaving.
	HeardAt time.Time
	// Cordoned is set if it is to take no new machines.
	Cordoned bool
	// RoundTrip is zero for the node itself, and Unmeasured at first for others.
	RoundTrip time.Duration
}

// Unmeasured is longer than any real round trip, so such a node counts as far.
const Unmeasured = 2 * time.Second

// App is an app's record. An app is only a name that machines belong to:
// everything about running it is in their configs.
type App struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	CreatedAt time.Time `json:"created_at"`
}

// QueryResult is the result of a query of the view. Each value is JSON.
type QueryResult struct {
	Columns []string            `json:"columns"`
	Rows    [][]json.RawMessage `json:"rows"`
}

// RendezvousHash orders nodes for a subject, alike on every node and differently for each subject.
func RendezvousHash(subject, node string) uint64 {
	sum := sha256.Sum256([]byte(subject + "/" + node))
	return binary.BigEndian.Uint64(sum[:])
}
