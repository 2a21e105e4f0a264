package fleet

import (
	"context"
	"slices"

	"rouse/internal/base/tasks"
	"rouse/internal/peer"
)

const callHasLogs = peer.Method[machineOfApp, bool]("/v1/fleet/has-logs")

type machineOfApp struct {
	App string `json:"app"`
	ID  string `json:"id"`
}

// FindKeptLogs reports whether any host has kept the logs of a destroyed machine. It asks only the
// hosts that keep logs of the app, and names those that did not answer.
func (f *Fleet) FindKeptLogs(ctx context.Context, app, id string) (found bool, silent []string) {
	keepers := f.LogKeepers(app)
	has := make([]bool, len(keepers))
	errs := tasks.Each(keepers, func(host string) (err error) {
		ctx, cancel := f.QuickCall(ctx, host)
		defer cancel()
		has[slices.Index(keepers, host)], err = call(ctx, f, host, callHasLogs, f.hasLogsHere, machineOfApp{app, id})
		return err
	})
	for i, err := range errs {
		if err != nil {
			silent = append(silent, keepers[i])
		}
	}
	return slices.Contains(has, true), silent
}

func (f *Fleet) hasLogsHere(_ context.Context, m machineOfApp) (bool, error) {
	return f.Host.HasLogs(m.App, m.ID), nil
}
