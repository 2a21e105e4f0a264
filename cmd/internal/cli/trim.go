package cli

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"rouse/internal/base/tasks"
)

const (
	trimInterval = 3 * time.Second
	// A node that allocates less than quietBytes in an interval is quiet.
	quietBytes = 1 << 20
	// A trim follows at least trimAfterBytes of allocation since the last, so a node at rest does none.
	trimAfterBytes = 32 << 20
)

// trimHeap gives garbage back to the server whenever the node falls quiet after work, until ctx
// ends. The runtime alone would keep about as much again as the node's live memory, for minutes.
func trimHeap(ctx context.Context) {
	var atLastTrim, atLastLook uint64
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	for tasks.Pause(ctx, trimInterval) {
		metrics.Read(sample)
		allocated := sample[0].Value.Uint64()
		if allocated-atLastLook < quietBytes && allocated-atLastTrim >= trimAfterBytes {
			debug.FreeOSMemory()
			atLastTrim = allocated
		}
		atLastLook = allocated
	}
}
