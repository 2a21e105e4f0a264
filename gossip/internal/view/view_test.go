package view

import (
	"log/slog"
	"path/filepath"
	"testing"

	"rouse/gossip/internal/directory"
	"rouse/gossip/internal/record"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// An app's record and its machines' come from different nodes, so in either order.
func TestAnAppIsListedWhileItHasARecordOrAMachine(t *testing.T) {
	d := directory.New(slog.New(slog.DiscardHandler))
	v := New(filepath.Join(t.TempDir(), "view.db"), d, func() []cluster.Member { return nil })
	defer v.Close()
	apps := func() int {
		v.MarkStale(d.TakeChanges())
		table, err := v.Query(t.Context(), "SELECT name FROM apps")
		Check(t, err)
		return len(table.Rows)
	}
	app := record.Key(directory.KindApp, "shop")
	spec := record.Key(directory.KindSpec, "m1")
	Equal(t, "apps at first", apps(), 0)
	d.Put("host", spec, record.Encode(machine.Spec{ID: "m1", App: "shop"}))
	d.Put("host", record.Key(directory.KindCondition, "m1"), record.Encode(machine.Condition{State: machine.Stopped}))
	Equal(t, "apps with only a machine", apps(), 1)
	d.Put("", app, record.Encode(cluster.App{Name: "shop"}))
	Equal(t, "apps with both", apps(), 1)
	d.Put("", app, nil)
	Equal(t, "apps once the record has gone", apps(), 1)
	d.Put("host", spec, nil)
	Equal(t, "apps once the machine has gone too", apps(), 0)
}
