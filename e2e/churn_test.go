//go:build linux

package e2e

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
)

// Machines sleep, wake, are placed and expire all the time under these POSTs, so
// views are often stale and many requests are refused on their way.
func TestEveryPostArrivesOnceAmidChurn(t *testing.T) {
	detectRaces(t)
	c := newCluster(t, "a1 ams", "a2 ams", "i1 iad", "edge iad --roles edge")
	for _, near := range []string{"a1", "a2"} {
		for _, far := range []string{"i1", "edge"} {
			c.Network.SetRoundTrip(c.nodes[near].Site, c.nodes[far].Site, 30*time.Millisecond)
		}
	}
	a := c.nodes["a1"].deploy("churning", settings{
		top: inAms, service: stops + limits(1, 2),
		wake: "idle = '60ms'\npatience = '20ms'\nregions = ['ams', 'iad']\nmax_machines = 2\ndestroy_after = '150ms'",
	})
	var next atomic.Int64
	var senders sync.WaitGroup
	const perSender = 20
	for seed, n := range slices.Repeat(c.Nodes, 2) {
		edge := *a
		random := rand.New(rand.NewPCG(uint64(seed), 6))
		edge.node = c.nodes[n.Name]
		edge.awaitSQL("SELECT count(*) > 0 FROM machines", "1")
		senders.Go(func() {
			for range perSender {
				time.Sleep(time.Duration(random.IntN([]int{20, 900}[random.IntN(2)])) * time.Millisecond)
				body, sum := randomBody(1 + random.IntN([]int{100, 200_000}[random.IntN(2)]))
				got := edge.ok(edge.request(http.MethodPost, fmt.Sprint("/sum?id=", next.Add(1)), bytes.NewReader(body)))
				Equal(t, "checksum", got.body, sum)
			}
		})
	}
	senders.Wait()
	seen := a.diary.Entries("POST")
	for id := range next.Load() {
		if !slices.Contains(seen, strconv.FormatInt(id+1, 10)) {
			t.Errorf("POST %d never arrived", id+1)
		}
	}
	Equal(t, "POSTs that the app saw", len(seen), 2*len(c.Nodes)*perSender)
	Equal(t, "machines came and went", len(a.diary.Entries("boot")) > 4, true)
}
