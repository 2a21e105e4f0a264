package appconfig

import (
	"fmt"
	"strings"
	"testing"

	. "rouse/internal/lab/testenv"
)

const withMount = minimal + "[mounts]\nsource = 'data'\ndestination = '/data'\n"

func TestAMountsSnapshotsAndGrowth(t *testing.T) {
	const grows = "auto_extend_size_threshold = 80\nauto_extend_size_increment = '1500MB'\n"
	for keys, want := range map[string]struct{ meaning, warning string }{
		"":                           {"false 0 0s, 0 0 0", ""},
		"snapshot_retention = 14":    {"true 14 24h0m0s, 0 0 0", ""},
		"snapshot_interval = '1h'":   {"true 5 1h0m0s, 0 0 0", ""},
		"scheduled_snapshots = true": {"true 5 24h0m0s, 0 0 0", ""},
		"scheduled_snapshots = false\nsnapshot_retention = 9": {"false 9 24h0m0s, 0 0 0", ""},
		"snapshot_retention = 61":                             {"true 5 24h0m0s, 0 0 0", "from 1 to 60 (the default is used)"},
		"scheduled_snapshots = 'daily'":                       {"true 5 24h0m0s, 0 0 0", "(snapshots are taken)"},
		grows + "auto_extend_size_limit = '1tb'":              {"false 0 0s, 80 2 1000", ""},
		grows + "auto_extend_size_limit = 'none'":             {"false 0 0s, 0 0 0", "(the volume does not grow by itself)"},
		"auto_extend_size_threshold = 80":                     {"false 0 0s, 0 0 0", "needs both"},
	} {
		app, err := load(t, withMount+keys)
		Check(t, err)
		m := app.Groups[0].Config.Mount()
		got := fmt.Sprintf("%t %d %s, %d %d %d", m.IsScheduled(), m.RetentionDays, m.Interval.Std(), m.ExtendThresholdPercent, m.AddSizeGB, m.SizeGBLimit)
		Equal(t, keys, got, want.meaning)
		Equal(t, "whether "+keys+" warns", len(app.Warnings) > 0, want.warning != "")
		Contains(t, strings.Join(app.Warnings, "\n"), want.warning)
	}
	for interval, want := range map[string]string{"5s": "at least a minute", "1m": "more than 1500", "daily": "snapshot_interval"} {
		_, err := load(t, withMount+fmt.Sprintf("snapshot_interval = %q", interval))
		ErrorContains(t, err, want)
	}
}

func TestAMountsCopies(t *testing.T) {
	for keys, want := range map[string]int{"": 0, "copies = 1": 1, "copies = 2": 2, "copies = '2'": 2} {
		app, err := load(t, withMount+keys)
		Check(t, err)
		Equal(t, keys, app.Groups[0].Config.Mount().Copies, want)
	}
	for keys, want := range map[string]string{"copies = 3": "from 1 to 2", "copies = 0": "from 1 to 2", "copies = 2\n[wake]\nstandby = false": "remove standby = false"} {
		_, err := load(t, withMount+keys)
		ErrorContains(t, err, "copies", want)
	}
}
