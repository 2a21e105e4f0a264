// Package volumeserver is the process through which a tracked volume is used. It gives a machine
// the volume as one FUSE file, and so sees every write. It knows which chunks have changed since
// a mark, and can read the volume as it was at one moment while the machine goes on writing.
//
// The server of a mirrored volume also sends each write to the server of the other copy.
//
//	supervisor ──mount──────► ┌───────────────┐ ──► volumes/ID.ext4
//	                          │ volume server │
//	node ──read, role, link─► └───────────────┘ ◄─link─► the other copy's server
//
// A server has the lock of the volume's file, outlives the node, and ends with its last client.
// A mirror's counts its link as one.
// It never touches the mount that it serves, since it would wait for itself.
package volumeserver

import "rouse/internal/model/delta"

// A server keeps these files beside the volume's, whose name they extend.
const (
	SocketSuffix  = ".sock"
	ChangesSuffix = ".changes"
	RegionsSuffix = ".regions"
)

// ReadRequest asks for a volume's data as it is now.
type ReadRequest struct {
	// Since, if the server knows that mark, limits the delta to what has changed since then.
	Since delta.Mark `json:"since"`
	// Last waits until the volume is not mounted, and fails unless the server knows Since.
	Last bool `json:"last,omitempty"`
}
