//go:build linux

package e2e

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"rouse/gossip"
	"rouse/internal/lab/localnode"
	"rouse/internal/lab/report"
	"rouse/internal/lab/testapp"
	. "rouse/internal/lab/testenv"
	"rouse/internal/lab/wan"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
)

// BenchmarkRouting races two nodes on core 0, each with one running app. The view of one also
// has 100,000 machines of 50,000 apps, of which 1,000 wake or stop each second. All else is on core 1.
func BenchmarkRouting(b *testing.B) {
	const rounds, machines, changes, duration = 9, 100_000, 1000, 3 * time.Second
	FindProgram(b, "wrk")
	Check(b, exec.Command(FindProgram(b, "taskset"), "-apc", "1", strconv.Itoa(os.Getpid())).Run())
	alone := startPinned(b)
	crowded := startPinned(b)
	crowd := joinCrowd(b, crowded, machines)
	Eventually(b, "the view has them all", func() bool {
		table, err := crowded.Client.Query(b.Context(), "SELECT count(*) FROM machines")
		return err == nil && string(table.Rows[0][0]) == strconv.Itoa(machines+1)
	})
	var ratios, rates []float64
	for range rounds {
		base := requestsPerCPUSecond(b, alone, duration)
		stop := crowd.churn(changes)
		time.Sleep(time.Second)
		rate := requestsPerCPUSecond(b, crowded, duration)
		stop()
		time.Sleep(time.Second)
		ratios = append(ratios, rate/base)
		rates = append(rates, base)
	}
	b.ReportMetric(report.Median(rates), "alone/CPU-s")
	b.ReportMetric(report.Median(ratios), "x")
	b.ReportMetric(slices.Min(ratios), "x-least")
	b.ReportMetric(slices.Max(ratios), "x-most")
	b.ReportMetric(0, "ns/op")
}

func startPinned(b *testing.B) *localnode.Node {
	c := &localnode.Cluster{Command: []string{"taskset", "-c", "0", binary(b)}, Dir: TempDir(b)}
	n, err := c.Add("node", "ams")
	Check(b, err)
	Check(b, n.Start())
	b.Cleanup(func() { Check(b, c.Stop()) })
	dir := b.TempDir()
	WriteFiles(b, dir, map[string]string{"rouse.toml": fmt.Sprintf("app = 'hello'\n[processes]\napp = 'taskset -c 1 %s example'\n[http_service]\n", binary(b))})
	Check(b, n.Deploy(b.Context(), dir))
	machines, err := n.Client.Machines(b.Context(), "hello")
	Check(b, err)
	b.Cleanup(func() { Check(b, n.Client.DestroyMachine(context.Background(), "hello", machines[0].ID, true)) })
	return n
}

func requestsPerCPUSecond(b *testing.B, n *localnode.Node, duration time.Duration) float64 {
	before := cpuSeconds(b, n)
	output, err := exec.Command("wrk", "-t1", "-c64", "-d"+duration.String(), "-H", "Host: hello.localhost", "http://"+n.HTTP+"/ping").Output()
	count := regexp.MustCompile(`(\d+) requests in`).FindSubmatch(output)
	if err != nil || count == nil || strings.Contains(string(output), "Non-2xx") || strings.Contains(string(output), "errors") {
		b.Fatalf("%v: %s", err, output)
	}
	requests, _ := strconv.ParseFloat(string(count[1]), 64)
	return requests / (cpuSeconds(b, n) - before)
}

func cpuSeconds(b *testing.B, n *localnode.Node) float64 {
	metrics, err := n.Client.Metrics(b.Context())
	Check(b, err)
	return metrics["process_cpu_seconds_total"]
}

// crowd is a member of a cluster that gossips of machines, and has none.
type crowd struct {
	*gossip.Cluster
	machines []machine.Status
}

func (crowd) SetPeers([]cluster.Member)             {}
func (crowd) SetRoundTrip(string, time.Duration)    {}
func (crowd) SetDomain(cluster.Domain)              {}
func (crowd) RemoveDomain(string)                   {}
func (crowd) SetMachines(string, []cluster.Listing) {}

func joinCrowd(b *testing.B, seed *localnode.Node, machines int) (c crowd) {
	logger := slog.New(slog.DiscardHandler)
	addr := wan.LoopbackAddr()
	key, err := peer.ParseKey(strings.TrimPrefix(seed.Env[0], peer.KeyVariable+"="))
	Check(b, err)
	control, err := peer.Listen(key, "crowd", addr, netip.AddrPort{}, nil, logger)
	Check(b, err)
	c.Cluster, err = gossip.Open(gossip.Options{Dir: b.TempDir(), Name: "crowd", Key: key, Logger: logger})
	Check(b, err)
	b.Cleanup(func() {
		c.Leave()
		control.Close()
		Check(b, c.Close())
	})
	for i := range machines {
		c.machines = append(c.machines, testapp.TypicalMachine(fmt.Sprint("app-", i/2)))
		c.Publish(c.machines[i])
	}
	Check(b, c.Start(b.Context(), cluster.Node{Name: "crowd", Region: "ams", Host: true, Addr: addr}, c,
		&gossip.Network{Bind: addr, Key: key, Control: control, Seeds: []netip.AddrPort{seed.Site.Advertise}}))
	return c
}

func (c crowd) churn(perSecond int) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var churning sync.WaitGroup
	churning.Go(func() {
		for began, done := time.Now(), 0; ctx.Err() == nil; time.Sleep(time.Millisecond) {
			for ; done < int(time.Since(began).Seconds()*float64(perSecond)); done++ {
				m := &c.machines[rand.IntN(len(c.machines))]
				m.Booted = !m.Booted
				m.State = machine.Stopped
				m.Since = time.Now().UTC()
				if m.Booted {
					m.State = machine.Started
				}
				c.Publish(*m)
			}
		}
	})
	return func() { cancel(); churning.Wait() }
}
