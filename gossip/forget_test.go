package gossip

import (
	"testing"
	"time"

	"rouse/gossip/internal/directory"
	"rouse/gossip/internal/record"
	"rouse/gossip/internal/shared"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
)

// writeAs writes an app's record as another start of the node would have, at some time.
func (n *testNode) writeAs(t *testing.T, boot, app string, at time.Time) {
	n.writeAt(t, boot, "app/"+app, record.Encode(cluster.App{Name: app}), at)
}

func (n *testNode) writeAt(t *testing.T, boot, key string, value []byte, at time.Time) {
	writer := n.Disk()[:10] + "/" + boot
	Check(t, n.changeShared(func() (shared.Change, bool) { return n.shared.PlanWrite(writer, key, value, at), true }))
}

func (n *testNode) clockEntries() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.shared.Digest().Seen)
}

func TestPastStartsAreForgottenAndTheirRecordsKept(t *testing.T) {
	c := newTestCluster(t)
	a := c.start("a")
	for _, boot := range []string{"one", "two", "three"} {
		a.writeAs(t, boot, boot, time.Now().Add(-2*sharedTombstoneTTL))
	}
	b := c.start("b")
	Equal(t, "entries", b.clockEntries(), 3)
	Check(t, a.collectGarbage())
	Eventually(t, "one entry is left on both nodes", func() bool { return a.clockEntries() == 1 && b.clockEntries() == 1 })
	Check(t, b.DeleteApp(t.Context(), "two"))
	Equal(t, "apps on a new node", len(c.start("c").Apps()), 2)
}

func TestARemovedNodesMachinesAreForgotten(t *testing.T) {
	c := newTestCluster(t)
	a := c.start("a")
	gone := c.start("gone", func(n *Cluster) { n.Publish(stoppedMachine("shop", "m", 1000)) })
	c.awaitMachines(a, "shop", 1)
	gone.stop()
	removal := record.Encode(directory.NodeOverride{RemovedDisks: []string{gone.Disk()}})
	a.writeAt(t, "boot", "ruling/gone", removal, time.Now().Add(-2*sharedTombstoneTTL))
	Check(t, a.collectGarbage())
	for _, n := range []*testNode{a, c.start("new")} {
		n.mu.Lock()
		Equal(t, "records of the removed node", len(n.logs.FullDelta("gone").Records), 1)
		n.mu.Unlock()
		Equal(t, "it is known as removed", n.directory.IsRemoved("gone"), true)
	}
}

func TestAWriteFromTheFarFutureIsRefused(t *testing.T) {
	c := newTestCluster(t)
	a := c.start("a", func(n *Cluster) { n.opts.MaxClockLead = 24 * time.Hour })
	wrong := c.start("wrong")
	wrong.writeAs(t, "boot", "ahead", time.Now().Add(time.Hour))
	Check(t, a.CatchUp(t.Context(), "wrong"))
	wrong.writeAs(t, "boot", "far-ahead", time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC))
	ErrorContains(t, a.CatchUp(t.Context(), "wrong"), "dated 2200-01-01", "clock")
	Equal(t, "apps", len(a.Apps()), 1)
}
