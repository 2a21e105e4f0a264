package mesh

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
)

var epoch = time.Unix(1e9, 0)

func memberStartedAfter(key byte, after time.Duration) cluster.Member {
	mesh := cluster.Mesh{Key: wgtypes.Key{key}.String(), Since: epoch.Add(after)}
	return cluster.Member{Node: cluster.Node{Mesh: mesh, Addr: netip.MustParseAddrPort("192.0.2.1:7946")}, Alive: true, RoundTrip: cluster.Unmeasured}
}

// runPlans follows the plans against a device on which no handshake succeeds. The real one is in e2e.
func runPlans(pl *planner, device map[wgtypes.Key]wgtypes.Peer, peers ...cluster.Member) string {
	var log []string
	for now := epoch; !now.IsZero(); {
		var configured []wgtypes.Peer
		for _, p := range device {
			configured = append(configured, p)
		}
		p := pl.plan(peers, configured, now)
		for _, change := range p.changes {
			device[change.PublicKey] = (wgtypes.Peer{PublicKey: change.PublicKey})
			if change.Remove {
				delete(device, change.PublicKey)
			} else {
				log = append(log, fmt.Sprint(now.Sub(epoch), " ", change.Endpoint))
			}
		}
		now = p.next
		if len(p.overdue) > 0 {
			log = append(log, "overdue")
		}
	}
	return strings.ReplaceAll(strings.Join(log, ", "), "192.0.2.1:7949", "call")
}

func TestOnlyTheOlderNodeCallsUntilThatIsOverdue(t *testing.T) {
	older := memberStartedAfter(2, 0)
	younger := memberStartedAfter(1, time.Second)
	for self, want := range map[*cluster.Member]string{
		&older:   "0s call, 250ms call, 500ms call, 1s call, 2s call, 4s call, 5s call, overdue",
		&younger: "0s <nil>, 5s call, overdue",
	} {
		pl := &planner{self: self.Mesh, tunnels: map[wgtypes.Key]*tunnel{}}
		Equal(t, "the changes", runPlans(pl, map[wgtypes.Key]wgtypes.Peer{}, older, younger, cluster.Member{}), want)
	}
}

func TestATunnelThatWorksIsLeftAloneAndAnOldKeyGoes(t *testing.T) {
	self := memberStartedAfter(1, 0)
	other := memberStartedAfter(2, time.Second)
	pl := &planner{self: self.Mesh, tunnels: map[wgtypes.Key]*tunnel{}}
	device := map[wgtypes.Key]wgtypes.Peer{}
	pl.plan([]cluster.Member{other}, nil, epoch)
	device[wgtypes.Key{2}] = wgtypes.Peer{PublicKey: wgtypes.Key{2}, LastHandshakeTime: epoch}
	Equal(t, "the changes", runPlans(pl, device, other), "")

	restarted := memberStartedAfter(3, time.Hour)
	restarted.Alive = false
	Equal(t, "the changes", runPlans(pl, device, restarted), "0s call")
	Equal(t, "the peers", fmt.Sprint(len(device), len(pl.tunnels), device[wgtypes.Key{3}].PublicKey[0]), "1 1 3")
}
