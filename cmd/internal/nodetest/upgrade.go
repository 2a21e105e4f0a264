package nodetest

import (
	"context"
	"sync"

	"rouse/internal/lab/testenv"
)

// Upgrade hands the node over to a successor in this process, which keeps its addresses. The
// predecessor carries its open connections until they end, or the test does.
func (n *Node) Upgrade() {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(n.t.Context(), testenv.Patience)
	defer cancel()
	next, carry, err := n.Reopen(ctx)
	testenv.Check(n.t, err)
	n.Node = next
	var carrying sync.WaitGroup
	carrying.Go(func() { carry(n.t.Context()) })
	n.t.Cleanup(carrying.Wait)
}
