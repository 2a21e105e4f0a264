package hostd

import (
	"context"
	"slices"

	"rouse/hostd/internal/scrape"
	"rouse/internal/base/tasks"
	"rouse/internal/model/machine"
)

// ScrapeApps fetches the metrics of the awake machines whose configs ask for that: an app's, or with
// no name all. It calls emit with each machine's whole lines, from several goroutines.
func (h *Host) ScrapeApps(ctx context.Context, app string, emit func(text []byte)) {
	const atOnce = 64
	statuses := h.List(app)
	if app == "" {
		statuses = statusesOf(h.actors())
	}
	statuses = slices.DeleteFunc(statuses, func(s machine.Status) bool {
		return s.Config.Metrics == nil || s.State != machine.Started || !s.Booted
	})
	tasks.EachUpTo(atOnce, statuses, func(status machine.Status) error {
		emit(scrape.Machine(ctx, &status))
		return nil
	})
}
