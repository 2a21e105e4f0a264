package directory

import (
	"fmt"
	"log/slog"
	"strconv"
	"testing"

	"rouse/gossip/internal/record"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

func TestWhichMachinesADeployHasMissed(t *testing.T) {
	const complete = 2
	for name, c := range map[string]struct {
		regular []int
		// release is that of an on-demand machine and of a standby.
		release int
		want    string
	}{
		"they have the release":                   {[]int{2}, 2, "[]"},
		"they have an older one":                  {[]int{2}, 1, "[placed standby]"},
		"so has a regular machine":                {[]int{2, 1}, 1, "[]"},
		"the group has no regular machine":        {nil, 1, "[]"},
		"a later deploy is under way":             {[]int{3}, 2, "[]"},
		"a later deploy has left its cover":       {[]int{2, 3}, 1, "[placed]"},
		"a later deploy has updated all the rest": {[]int{3}, 1, "[placed]"},
	} {
		t.Run(name, func(t *testing.T) {
			d := New(slog.New(slog.DiscardHandler))
			put := func(spec machine.Spec, release int) {
				spec.App = "shop"
				spec.Version = spec.ID
				spec.Config.Metadata = map[string]string{machine.MetadataRelease: strconv.Itoa(release)}
				d.Put("host", record.Key(KindSpec, spec.ID), record.Encode(spec))
				d.Put("host", record.Key(KindCondition, spec.ID), record.Encode(machine.Condition{State: machine.Stopped}))
			}
			for i, release := range c.regular {
				put(machine.Spec{ID: fmt.Sprint("regular-", i)}, release)
			}
			put(machine.Spec{ID: "placed", OnDemand: true}, c.release)
			put(machine.Spec{ID: "standby", Config: machine.Config{Standbys: []string{"regular-0"}}}, c.release)
			d.SetReleases("shop", []cluster.Release{{ID: "second", Version: complete, Status: cluster.ReleaseComplete}})

			var retired []string
			for _, m := range d.listingsLocked("shop") {
				if m.Retired {
					retired = append(retired, m.ID)
				}
			}
			Equal(t, "the retired machines", fmt.Sprint(retired), c.want)
		})
	}
}
