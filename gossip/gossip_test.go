//go:build linux

package gossip

import (
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"rouse/gossip/internal/directory"
	"rouse/gossip/internal/hostlog"
	"rouse/gossip/internal/member"
	"rouse/gossip/internal/record"
	"rouse/gossip/internal/shared"
	. "rouse/internal/lab/testenv"
	"rouse/internal/lab/wan"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
)

func TestMain(m *testing.M) {
	// memberlist does not wait for a probe at shutdown. It ends by its own timeout.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/hashicorp/memberlist.(*Memberlist).probeNode"))
}

type nopObserver struct{}

func (nopObserver) SetPeers([]cluster.Member)             {}
func (nopObserver) SetRoundTrip(string, time.Duration)    {}
func (nopObserver) SetDomain(cluster.Domain)              {}
func (nopObserver) RemoveDomain(string)                   {}
func (nopObserver) SetMachines(string, []cluster.Listing) {}

// testCluster is real nodes in this process, with a relay between them.
type testCluster struct {
	*wan.Network
	t    *testing.T
	key  *peer.Key
	seed []netip.AddrPort
}

type testNode struct {
	*Cluster
	site *wan.Site
	dir  string
	stop func()
}

func newTestCluster(t *testing.T) *testCluster {
	t.Parallel()
	c := &testCluster{Network: wan.New(), t: t, key: peer.NewKey()}
	t.Cleanup(c.Close)
	return c
}

// start calls prepare between Open and Start.
func (c *testCluster) start(name string, prepare ...func(*Cluster)) *testNode {
	c.t.Helper()
	logger := slog.New(slog.DiscardHandler)
	n := &testNode{dir: c.t.TempDir()}
	var err error
	n.site, err = c.Add()
	Check(c.t, err)
	control, err := peer.Listen(c.key, name, n.site.Bind, netip.AddrPort{}, nil, logger)
	Check(c.t, err)
	n.Cluster, err = Open(Options{Dir: n.dir, Name: name, Key: c.key, Logger: logger, Metrics: prometheus.NewRegistry()})
	Check(c.t, err)
	n.stop = sync.OnceFunc(func() {
		control.Close()
		Check(c.t, n.Close())
	})
	c.t.Cleanup(n.stop)
	for _, change := range prepare {
		change(n.Cluster)
	}
	Check(c.t, n.Start(c.t.Context(), cluster.Node{Name: name, Addr: n.site.Advertise}, nopObserver{},
		&Network{Bind: n.site.Bind, Key: c.key, Control: control, Seeds: c.seed}))
	if c.seed == nil {
		c.seed = []netip.AddrPort{n.site.Advertise}
	}
	return n
}

func stoppedMachine(app, id string, envBytes int) machine.Status {
	config := machine.Config{Env: map[string]string{"PAD": strings.Repeat("x", envBytes)}}
	return machine.Status{Spec: &machine.Spec{ID: id, App: app, Config: config}, State: machine.Stopped}
}

func (c *testCluster) awaitMachines(n *testNode, app string, count int) {
	c.t.Helper()
	Eventually(c.t, fmt.Sprintf("%s has %d machines of %s", n.self.Name, count, app), func() bool { return len(n.Machines(app)) == count })
}

func TestStateBeyondMemberlistsLimitsArrives(t *testing.T) {
	LongOnly(t)
	c := newTestCluster(t)
	big := c.start("big", func(n *Cluster) {
		for i := range 45 {
			n.Publish(stoppedMachine("app", fmt.Sprint(i), 500<<10))
		}
	})
	late := c.start("late")
	Equal(t, "machines when the start returns", len(late.Machines("app")), 45)
	big.Publish(stoppedMachine("app", "too-large-for-a-datagram", 4<<10))
	c.awaitMachines(late, "app", 46)
}

func TestChangesAreRelayedAroundACutLink(t *testing.T) {
	c := newTestCluster(t)
	c.start("middle")
	left := c.start("left")
	right := c.start("right")
	c.Cut(left.site, right.site)
	small := stoppedMachine("app", "small", 1)
	large := stoppedMachine("app", "large", 4<<10)
	left.Publish(small)
	left.Publish(large)
	c.awaitMachines(right, "app", 2)
	small.State = machine.Destroyed
	left.Publish(small)
	c.awaitMachines(right, "app", 1)
}

func TestLostRumoursAreRepaired(t *testing.T) {
	c := newTestCluster(t)
	host := c.start("host")
	edge := c.start("edge")
	host.mu.Lock() // it writes its log, and tells nobody
	host.logs.Write(record.Key(directory.KindSpec, "m"), record.Encode(stoppedMachine("app", "m", 1).Spec), time.Now())
	host.logs.Write(record.Key(directory.KindCondition, "m"), record.Encode(machine.Condition{}), time.Now())
	host.updateChecksumLocked()
	host.mu.Unlock()
	c.awaitMachines(edge, "app", 1)
}

func TestABadOrUnknownRecordHarmsNothingElse(t *testing.T) {
	c := newTestCluster(t)
	newer := c.start("newer")
	middle := c.start("middle")
	for _, app := range []string{"good", "garbled", "future"} {
		newer.Publish(stoppedMachine(app, app, 1))
	}
	c.awaitMachines(middle, "future", 1)
	for key, value := range map[string]string{"spec/garbled": "\x01{", "state/future": "\x02{}", "volume/v1": "\x01{}", "spec/liar": `{"id":"good"}`} {
		newer.pending.set(key, []byte(value))
	}
	Check(t, newer.changeShared(func() (shared.Change, bool) { return newer.planWrite("dragon/example", []byte("\x01{}")), true }))
	Check(t, middle.CatchUp(t.Context(), "newer"))
	newer.stop()

	c.seed = []netip.AddrPort{middle.site.Advertise}
	last := c.start("last") // it has them from a node that could not read them
	Equal(t, "machines", len(last.AllMachines()), 1)
	Equal(t, "the one that is left", len(last.Machines("good")), 1)
	table, err := last.Query(t.Context(), "SELECT group_concat(key, ' ') FROM (SELECT key FROM bad_records ORDER BY 1)")
	Check(t, err)
	Equal(t, "bad records", string(table.Rows[0][0]), `"dragon/example spec/garbled spec/liar state/future volume/v1"`)
}

func TestANodeWhoseClockWentBackIsHeardAgain(t *testing.T) {
	c := newTestCluster(t)
	witness := c.start("witness")
	before := c.start("host", func(n *Cluster) {
		n.logs.BumpGeneration(uint64(time.Now().Add(24 * time.Hour).UnixNano()))
		n.Publish(stoppedMachine("old", "m1", 1))
	})
	c.awaitMachines(witness, "old", 1)
	before.stop()
	c.start("host", func(n *Cluster) { n.Publish(stoppedMachine("new", "m2", 1)) })
	c.awaitMachines(witness, "new", 1)
	c.awaitMachines(witness, "old", 0)
}

func TestASharedWriteIsAcknowledgedOnceASecondNodeHasIt(t *testing.T) {
	c := newTestCluster(t)
	first := c.start("first")
	_, err := first.CreateApp(t.Context(), "alone")
	Check(t, err)
	second := c.start("second")
	_, err = second.CreateApp(t.Context(), "copied")
	Check(t, err)
	first.stop()
	reopened, err := Open(Options{Dir: first.dir, Name: "first", Logger: first.opts.Logger, Metrics: prometheus.NewRegistry()})
	Check(t, err)
	Equal(t, "apps on the other node's disk", len(reopened.Apps()), 2)
	Check(t, reopened.Close())

	_, err = second.CreateApp(t.Context(), "unconfirmed") // the first has not yet been declared dead
	ErrorContains(t, err, "no second node confirmed it")
}

func TestEveryPacketFitsADatagram(t *testing.T) {
	name := strings.Repeat("n", 63)
	c := &Cluster{self: member.Member{Name: name, Addr: netip.MustParseAddrPort("[2001:db8::1]:65000")}}
	c.outbox.init()
	for size := range 1400 {
		for i := range 1 + size%7 {
			change := hostlog.Record{Key: "spec/0123456789abcd", Seq: 1 << 62, Value: make([]byte, size)}
			c.outbox.addRumour(hostlog.Rumour{Origin: fmt.Sprint(name[i*9:], i), Generation: 1 << 62, Record: change})
		}
		for _, p := range c.outbox.takePackets() {
			datagram := c.encode(p)
			decoded, err := decodePacket(datagram)
			if len(datagram) > member.MaxDatagram || err != nil || len(decoded.Rumours) != len(p.Rumours) || decoded.Addr != c.self.Addr {
				t.Fatalf("with values of %d bytes, a datagram has %d: %v", size, len(datagram), err)
			}
		}
	}
}
