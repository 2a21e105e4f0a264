package directory

import (
	"log/slog"
	"math/rand/v2"
	"testing"

	"rouse/gossip/internal/record"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

func TestHostTotalsEqualTheSumsOverListingsAfterEveryChange(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	d := New(slog.New(slog.DiscardHandler))
	mostMachines := 0
	for range 2000 {
		host := pick("one", "two")
		id := pick("a", "b", "c")
		switch random.IntN(5) {
		case 0:
			config := machine.Config{Guest: machine.Guest{MemoryMB: 256 << random.IntN(3)}}
			d.Put(host, record.Key(KindSpec, id), record.Encode(machine.Spec{ID: id, App: "app", Version: id, Config: config}))
		case 1, 2:
			condition := machine.Condition{State: machine.State(pick("started", "suspended", "stopped")), FreedMB: random.IntN(200)}
			d.Put(host, record.Key(KindCondition, id), record.Encode(condition))
		case 3:
			d.Put(host, record.Key(pick(KindSpec, KindCondition, KindLoad), id), nil)
		case 4:
			d.Put("", record.Key(KindRetirement, id), record.Encode(Retirement{Host: host, Machine: id}))
		}
		var want cluster.HostTotals
		for _, m := range d.AllMachines() {
			if m.Host != host {
				continue
			}
			want.Machines++
			want.Used = want.Used.Plus(m.Config.Guest.Reserves(m.State, m.FreedMB))
			if m.State == machine.Started {
				want.Running++
			}
		}
		Equal(t, "the totals", d.HostTotals(host), want)
		mostMachines = max(mostMachines, want.Machines)
	}
	Equal(t, "the most machines on a host", mostMachines, 3)
}
