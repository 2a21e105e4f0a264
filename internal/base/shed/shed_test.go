package shed

import (
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	. "rouse/internal/lab/testenv"
)

// many returns count holders like h. Those with the client "each" have a client each.
func many(count int, h Holder) (holders []Holder) {
	for i := range count {
		holders = append(holders, h)
		if h.Client == "each" {
			holders[i].Client = fmt.Sprint("each ", h.App, h.Idle, i)
		}
	}
	return holders
}

func TestTheHeaviestGivesWayFirst(t *testing.T) {
	const s = time.Second
	for name, c := range map[string]struct {
		groups [][]Holder
		want   string
	}{
		"a heavy client's idle connections go before its requests": {
			[][]Holder{many(50, Holder{Client: "x", App: "busy", Age: s}), many(50, Holder{Client: "x", App: "idle", Idle: true, Age: s})}, "idle idle",
		},
		"its requests go before the connections that others are using": {
			[][]Holder{many(50, Holder{Client: "each", App: "idle", Idle: true, Age: s}), many(50, Holder{Client: "x", App: "busy", Age: s})}, "busy busy",
		},
		"but not before those that nobody has used for long": {
			[][]Holder{many(50, Holder{Client: "x", App: "busy", Age: s}), many(50, Holder{Client: "each", App: "idle", Idle: true, Age: longIdle})}, "idle idle",
		},
		"at a shared address the heavier app goes": {
			[][]Holder{many(3, Holder{Client: "x", App: "quiet", Age: s, Stalled: s}), many(97, Holder{Client: "x", App: "loud", Age: s})}, "loud loud",
		},
		"behind a trusted proxy too": {
			[][]Holder{many(3, Holder{App: "quiet", Age: s, Stalled: s}), many(97, Holder{App: "loud", Age: s})}, "loud loud",
		},
		"nothing goes that has only just begun": {[][]Holder{many(100, Holder{Client: "x", App: "loud"})}, ""},
		"nor a request with a modest share":     {[][]Holder{many(6, Holder{Client: "x", App: "quiet", Age: time.Hour})}, ""},
	} {
		var holders []Holder
		for _, group := range c.groups {
			holders = append(holders, group...)
		}
		var apps []string
		for _, h := range Choose(holders, 2, 100) {
			apps = append(apps, h.App)
		}
		Equal(t, name, strings.Join(apps, " "), c.want)
	}
}

func TestAnIPv6NetworkIsOneClient(t *testing.T) {
	Equal(t, "IPv6", ClientAt(netip.MustParseAddr("2001:db8::1:2")), "2001:db8::/64")
	Equal(t, "mapped IPv4", ClientAt(netip.MustParseAddr("::ffff:192.0.2.1")), "192.0.2.1")
}

func TestEverythingIsCountedAndAFloodIsLoggedNowAndThen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		registry := prometheus.NewRegistry()
		for range 25 {
			NewReporter(registry, slog.New(slog.NewTextHandler(&log, nil))).Report(Connection, "shop", "192.0.2.1")
			time.Sleep(time.Second)
		}
		Equal(t, "lines", strings.Count(log.String(), "what=connection app=shop client=192.0.2.1"), 3)
		families, err := registry.Gather()
		Check(t, err)
		Equal(t, "the count", families[0].GetMetric()[0].GetCounter().GetValue(), 25)
	})
}

func TestNobodyPaysForAHeavyClientThatHasJustCome(t *testing.T) {
	holders := []Holder{{Client: "light", App: "shop", Age: time.Minute, Stalled: time.Minute}}
	for range 15 {
		holders = append(holders, Holder{Client: "heavy", App: "shop", Age: MinAge / 2})
	}
	if chosen := Choose(holders, 2, 16); len(chosen) > 0 {
		t.Errorf("a holder of client %q gives way", chosen[0].Client)
	}
}
