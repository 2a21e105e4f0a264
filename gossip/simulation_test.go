//go:build linux

package gossip

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"math"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"rouse/gossip/internal/hostlog"
	"rouse/gossip/internal/member"
	"rouse/internal/base/tasks"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
)

var (
	simHosts   = flag.Int("hosts", 40, "simulated hosts")
	simWriters = flag.Int("writers", 30, "the most hosts that have a log, of which each host holds a copy")
	simChanges = flag.Int("changes", 100, "changes of machines' states")
	simRate    = flag.Int("rate", 100, "changes a second")
)

const (
	simRegions = 20
	simLoss    = 0.01
	// datagramOverhead is that of IP, UDP and memberlist's label and encryption.
	datagramOverhead = 70
)

// simCluster runs the real publishing, spreading and repair on each host, in virtual time. It
// stands in for the network and for memberlist, so every host is alive throughout.
type simCluster struct {
	hosts    []*simHost
	all      []member.Member
	inFlight sync.WaitGroup

	datagramBytes, pullBytes, pulls atomic.Int64

	mu sync.Mutex
	// heard has how many hosts have each change, by its time, and slowest the last one's lag.
	heard   map[time.Time]int
	slowest map[time.Time]time.Duration
}

type simHost struct {
	nopObserver
	*Cluster
	cluster *simCluster
	region  int
	inbox   chan []byte
	seen    map[time.Time]bool
}

// oneWay puts the regions on a circle, where the farthest are 300 ms apart and back.
func oneWay(a, b *simHost) time.Duration {
	apart := math.Abs(float64(a.region - b.region))
	return time.Duration(float64(150*time.Millisecond)*min(apart, simRegions-apart)/(simRegions/2)) + 250*time.Microsecond
}

func (w *simCluster) at(addr netip.AddrPort) *simHost { return w.hosts[addr.Port()] }

// simNetwork is a host's way to the others.
type simNetwork struct{ *simHost }

func (simNetwork) Join(netip.AddrPort) error { return nil }
func (simNetwork) Leave()                    {}
func (simNetwork) Close()                    {}
func (simNetwork) Alive(string, string) bool { return true }
func (simNetwork) Changed() <-chan struct{}  { return nil }
func (w simNetwork) Inbox() <-chan []byte    { return w.inbox }

// Others has the host itself too, which costs it a little of its fanout.
func (w simNetwork) Others() []member.Member { return w.cluster.all }

func (w simNetwork) Send(addr netip.AddrPort, datagram []byte) {
	w.cluster.datagramBytes.Add(int64(len(datagram) + datagramOverhead))
	to := w.cluster.at(addr)
	if rand.Float64() >= simLoss {
		w.cluster.inFlight.Add(1)
		time.AfterFunc(oneWay(w.simHost, to), func() {
			defer w.cluster.inFlight.Done()
			select {
			case to.inbox <- datagram:
			default:
			}
		})
	}
}

// simulatePull takes three round trips, as a call on a new connection does.
func (h *simHost) simulatePull(ctx context.Context, from peer.Target, ours digest) (io.ReadCloser, error) {
	other := h.cluster.at(from.Addr)
	answer := new(bytes.Buffer)
	time.Sleep(5 * oneWay(h, other))
	err := other.servePull(ctx, ours, answer)
	time.Sleep(oneWay(h, other))
	question, _ := json.Marshal(ours)
	h.cluster.pulls.Add(1)
	h.cluster.pullBytes.Add(int64(len(question) + answer.Len()))
	return io.NopCloser(answer), err
}

func (h *simHost) SetMachines(_ string, machines []cluster.Listing) {
	h.cluster.mu.Lock()
	defer h.cluster.mu.Unlock()
	for _, m := range machines {
		if m.State == machine.Started && !h.seen[m.Since] {
			h.seen[m.Since] = true
			h.cluster.heard[m.Since]++
			h.cluster.slowest[m.Since] = time.Since(m.Since)
		}
	}
}

// newSimCluster has each writer begin with some stopped machines, which all hosts know of.
func newSimCluster(hosts, writers int, machines []machine.Status) *simCluster {
	w := &simCluster{heard: map[time.Time]int{}, slowest: map[time.Time]time.Duration{}}
	for i := range hosts {
		h := &simHost{cluster: w, region: i % simRegions, inbox: make(chan []byte, 1024), seen: map[time.Time]bool{}}
		h.Cluster = newCluster(Options{Name: fmt.Sprintf("host-%04d", i), Logger: slog.New(slog.DiscardHandler)})
		h.self.Addr = netip.AddrPortFrom(netip.MustParseAddr("10.0.0.1"), uint16(i))
		h.observer = h
		h.network = &Network{}
		h.members = simNetwork{h}
		h.requestDeltas = h.simulatePull
		w.hosts = append(w.hosts, h)
		w.all = append(w.all, h.self)
	}
	for i, m := range machines {
		w.hosts[i%writers].Publish(m)
	}
	var logs []hostlog.Delta
	for _, h := range w.hosts[:writers] {
		h.flush()
		h.outbox.takePackets()
		logs = append(logs, h.logs.FullDelta(h.self.Name))
	}
	// The rest share one empty log, or every host would come to hold one for each of them.
	for i, h := range w.hosts[writers:] {
		h.logs = hostlog.New("idle", 1, h.applyOwnedLocked)
		if i == 0 {
			logs = append(logs, h.logs.FullDelta("idle"))
		}
	}
	for _, h := range w.hosts {
		for _, log := range logs {
			h.logs.ApplyDelta(log, time.Now())
		}
		h.notify()
		h.updateChecksumLocked()
	}
	return w
}

// pingLoop is pingLoop once every host has been measured.
func (h *simHost) pingLoop() {
	for turn := rand.IntN(1 << 20); tasks.Pause(h.ctx, pingInterval); turn++ {
		h.pingRoundRobin(turn)
	}
}

func (w *simCluster) start() (stop func()) {
	for _, h := range w.hosts {
		for _, loop := range []func(){h.publishLoop, h.receiveLoop, h.spreadLoop, h.pingLoop} {
			h.tasks.Go(loop)
		}
	}
	return func() {
		for _, h := range w.hosts {
			h.tasks.Cancel()
		}
		for _, h := range w.hosts {
			h.tasks.Close()
		}
		w.inFlight.Wait()
	}
}

func (w *simCluster) converged(changes int) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, hosts := range w.heard {
		if hosts == len(w.hosts) {
			changes--
		}
	}
	return changes == 0
}

func TestEveryChangeReachesEveryHostOfASimulatedWorld(t *testing.T) {
	// Go 1.26's race detector crashes if two threads run a bubble's timers at once.
	if Raced() {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	}
	synctest.Test(t, func(t *testing.T) {
		writers := min(*simHosts, *simWriters)
		machines := make([]machine.Status, *simChanges)
		for i := range machines {
			machines[i] = stoppedMachine(fmt.Sprint("app-", i), machine.NewID(), 0)
		}
		w := newSimCluster(*simHosts, writers, machines)
		defer w.start()()
		time.Sleep(time.Second)
		restBytes := w.datagramBytes.Swap(0)
		Equal(t, "pulls at rest", w.pulls.Load(), 0)

		for i, m := range machines {
			m.State = machine.Started
			m.Booted = true
			m.Since = time.Now().UTC()
			m.Timings.Boot = machine.Duration(123456789)
			w.hosts[i%writers].Publish(m)
			time.Sleep(time.Second / time.Duration(*simRate))
		}
		for deadline := time.Now().Add(5 * time.Minute); !w.converged(len(machines)); time.Sleep(100 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatal("some host never heard of some change")
			}
		}
		var lags []time.Duration
		for _, lag := range w.slowest {
			lags = append(lags, lag.Round(time.Millisecond))
		}
		slices.Sort(lags)
		p99 := lags[(len(lags)*99+99)/100-1]
		if p99 >= time.Second { // in virtual time, which depends on the protocol and not on this computer
			t.Errorf("at p99, a change took %s to reach every host, want less than a second", p99)
		}
		each := func(total int64) float64 { return float64(total) / float64(*simHosts*len(machines)) }
		t.Logf("%d hosts, %d with logs: until all have a change, p50 %s, p99 %s, longest %s", *simHosts, writers, lags[len(lags)/2], p99, lags[len(lags)-1])
		t.Logf("a host sends %d bytes a second at rest; for each change, %.0f in datagrams and %.0f in %.3f pulls",
			restBytes/int64(*simHosts), each(w.datagramBytes.Load()), each(w.pullBytes.Load()), each(w.pulls.Load()))
	})
}
