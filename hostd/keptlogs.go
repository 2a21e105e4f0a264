package hostd

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"rouse/hostd/internal/drivers/driver"
	"rouse/hostd/internal/logarchive"
	"rouse/hostd/internal/logfile"
	"rouse/hostd/internal/logship"
	"rouse/internal/base/tasks"
)

// This file connects the host to the archive of destroyed machines' logs, and to the shipper.

const (
	logPruneInterval = time.Minute
	logPruneDelay    = 100 * time.Millisecond
)

type (
	// LogSink is a receiver to which the host ships its machines' lines.
	LogSink = logship.Sink
	// ShippedLine is a line as a LogSink gets it.
	ShippedLine = logship.Line
)

// LogKeeping is what the host needs of its cluster to keep the logs of destroyed machines. Its methods must not block.
type LogKeeping interface {
	// AppID returns the id of the app that now has a name. A later app of that name has another.
	AppID(app string) (id string, exists bool)
	// PublishKeptLogs says whether the host has logs of an app's destroyed machines.
	PublishKeptLogs(app, appID string, kept bool)
}

// noCluster is the LogKeeping of a host whose apps are never deleted.
type noCluster struct{}

func (noCluster) AppID(app string) (string, bool)      { return app, true }
func (noCluster) PublishKeptLogs(string, string, bool) {}

func (h *Host) openLogs() {
	keeping := h.opts.LogKeeping
	if keeping == nil {
		keeping = noCluster{}
	}
	h.logPruneDue = make(chan struct{}, 1)
	h.shipper = logship.New(logship.Options{Sink: h.opts.LogSink, DirOf: h.logDirOf, Logger: h.opts.Logger, Metrics: h.opts.Metrics})
	h.logArchive = logarchive.Open(logarchive.Options{
		Dir:          filepath.Join(h.opts.Dir, "logs"),
		Limits:       logarchive.HostLimits,
		AppID:        keeping.AppID,
		OnChange:     keeping.PublishKeptLogs,
		Unshipped:    h.shipper.Unshipped,
		BeforeRemove: h.shipper.Abandon,
		Logger:       h.opts.Logger,
	})
}

// startLogs begins to ship and to prune logs. The shipper hears of each live machine when that is published.
func (h *Host) startLogs() {
	for _, entry := range h.logArchive.All() {
		h.shipper.Notice(entry.App, entry.Machine, false)
	}
	h.tasks.Go(func() { h.shipper.Run(h.ctx) })
	h.tasks.Go(h.pruneLogsWhenDue)
}

// pruneLogsWhenDue spares a destroy the pruning, and lets a series of destroys share one.
func (h *Host) pruneLogsWhenDue() {
	for {
		h.logArchive.Prune()
		select {
		case <-h.logPruneDue:
		case <-time.After(logPruneInterval):
		case <-h.ctx.Done():
		}
		if !tasks.Pause(h.ctx, logPruneDelay) {
			return
		}
	}
}

// PruneLogsSoon has the host remove the logs of apps that have been deleted, and those beyond its
// limits. It never blocks. The host also does that by itself, every minute.
func (h *Host) PruneLogsSoon() { tasks.Signal(h.logPruneDue) }

// HasLogs reports whether a machine of an app is here, or was and has left its logs.
func (h *Host) HasLogs(app, id string) bool {
	m, err := h.find(id)
	return err == nil && m.currentStatus().App == app || slices.Contains(h.logArchive.Machines(app, ""), id)
}

func (h *Host) liveLogDir(id string) string { return driver.Machine{Dir: h.machineDir(id)}.LogDir() }

// logDirOf returns a machine's log directory, before and after the machine is destroyed.
func (h *Host) logDirOf(id string) logfile.Dir {
	return func() (*os.Root, error) { return h.logArchive.OpenDir(id, h.liveLogDir(id)) }
}

// archiveLogs never fails a destroy, which may be what frees a full disk.
func (m *machineActor) archiveLogs() {
	h := m.host
	if err := h.logArchive.Add(m.spec.App, m.spec.ID, h.liveLogDir(m.spec.ID)); err != nil {
		m.log().Warn("the machine's logs could not be kept, and go with it", "error", err)
		h.shipper.Abandon(m.spec.ID)
	}
	h.PruneLogsSoon()
}
