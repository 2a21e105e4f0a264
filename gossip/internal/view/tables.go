package view

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"time"

	"rouse/gossip/internal/directory"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

const schema = `
PRAGMA user_version = 1;
CREATE TABLE hosts (
	name TEXT PRIMARY KEY, region TEXT, edge INTEGER, host INTEGER, alive INTEGER, cordoned INTEGER, addr TEXT,
	round_trip_ms REAL, memory_mb INTEGER, milli_cpus INTEGER, drivers TEXT, labels TEXT);
CREATE TABLE apps (name TEXT PRIMARY KEY, id TEXT, created_at TEXT);
CREATE TABLE machines (
	id TEXT, app TEXT, name TEXT, host TEXT, region TEXT, state TEXT, since TEXT, heard_at TEXT, ready INTEGER, on_demand INTEGER, standby INTEGER,
	memory_mb INTEGER, milli_cpus INTEGER, peak_requests INTEGER, image TEXT, version TEXT, created_at TEXT, config TEXT,
	PRIMARY KEY (id, host));
CREATE INDEX machines_by_app ON machines (app);
CREATE TABLE bad_records (host TEXT, key TEXT, problem TEXT);`

// writer is one transaction. It keeps its first error, and does nothing after it.
type writer struct {
	view       *View
	ctx        context.Context
	tx         *sql.Tx
	statements map[string]*sql.Stmt
	err        error
}

func (v *View) write(ctx context.Context, fill func(*writer)) error {
	tx, err := v.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	w := &writer{view: v, ctx: ctx, tx: tx, statements: map[string]*sql.Stmt{}}
	fill(w)
	if w.err != nil {
		return errors.Join(w.err, tx.Rollback())
	}
	return tx.Commit()
}

func (w *writer) exec(query string, args ...any) {
	if w.err == nil && w.statements[query] == nil {
		w.statements[query], w.err = w.tx.PrepareContext(w.ctx, query)
	}
	if w.err == nil {
		_, w.err = w.statements[query].Exec(args...)
	}
}

func (w *writer) build() {
	_, w.err = w.tx.ExecContext(w.ctx, schema)
	for _, listing := range w.view.directory.AllMachines() {
		w.putMachine(listing)
	}
	w.update(directory.Changes{Shared: true})
}

func (w *writer) update(stale directory.Changes) {
	d := w.view.directory
	for ref := range stale.Machines {
		if listing, ok := d.Machine(ref); ok {
			w.putMachine(listing)
		} else {
			w.exec(`DELETE FROM machines WHERE id = ? AND host = ?`, ref.Name, ref.Host)
		}
	}
	w.updateApps(stale)
	w.exec(`DELETE FROM hosts`)
	for _, p := range w.view.peers() {
		w.putHost(p)
	}
	w.exec(`DELETE FROM bad_records`)
	for ref, problem := range d.Problems() {
		w.exec(`INSERT INTO bad_records VALUES (?, ?, ?)`, ref.Host, ref.Name, problem)
	}
}

// An app's row depends on its machines as well as on its shared record.
func (w *writer) updateApps(stale directory.Changes) {
	d := w.view.directory
	if stale.Shared {
		w.exec(`DELETE FROM apps`)
		for _, app := range d.Apps() {
			w.putApp(app)
		}
		return
	}
	for name := range stale.Apps {
		if app, ok := d.App(name); ok {
			w.putApp(app)
		} else {
			w.exec(`DELETE FROM apps WHERE name = ?`, name)
		}
	}
}

func (w *writer) putApp(app cluster.App) {
	w.exec(`INSERT OR REPLACE INTO apps VALUES (?, ?, ?)`, app.Name, app.ID, timeText(app.CreatedAt))
}

func (w *writer) putHost(p cluster.Member) {
	roundTrip := sql.NullFloat64{Float64: float64(p.RoundTrip.Microseconds()) / 1000, Valid: p.RoundTrip != cluster.Unmeasured}
	w.exec(`INSERT INTO hosts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		p.Name, p.Region, p.Edge, p.Host, p.Alive, p.Cordoned, sql.NullString{String: p.Addr.String(), Valid: p.Addr.IsValid()},
		roundTrip, p.Capacity.MemoryMB, p.Capacity.MilliCPUs, machine.JoinDrivers(p.Drivers), jsonText(p.Labels))
}

func (w *writer) putMachine(m cluster.Listing) {
	need := m.Config.Guest.Needs()
	w.exec(`INSERT OR REPLACE INTO machines VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		m.ID, m.App, m.Name, m.Host, m.Region, string(m.State), timeText(m.Since), timeText(m.HeardAt), m.Ready, m.OnDemand, m.Config.IsStandby(),
		need.MemoryMB, need.MilliCPUs, sql.NullInt64{Int64: int64(m.Load.Peak), Valid: m.Load.Measured},
		m.Config.Image, m.Version, timeText(m.CreatedAt), jsonText(m.Config))
}

// timeText is in the form that SQLite's date functions read, and sorts by time.
func timeText(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

func jsonText[T any](value T) string {
	text, _ := json.Marshal(value) // it was decoded from JSON
	return string(text)
}
