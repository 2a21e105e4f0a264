package hostd

import (
	"cmp"
	"context"
	"slices"
	"time"

	"rouse/hostd/internal/logfile"
	"rouse/internal/base/tasks"
	"rouse/internal/model/machine"
)

const logPollInterval = 100 * time.Millisecond

// LogQuery selects an app's output.
type LogQuery struct {
	App string
	// AppID, if set, keeps out the logs of an earlier app, even if the host has yet to hear of its deletion.
	AppID string
	// Machine, if set, is the id of the only machine to read.
	Machine string
	// Lines is how many of the newest lines that match Filter to begin with.
	Lines int
	// Follow goes on with new lines, and new machines, until the context ends.
	Follow bool
	Filter machine.LogFilter
}

// Logs passes lines to emit in batches, each sorted by time. They include the lines that the host
// has kept of destroyed machines.
func (h *Host) Logs(ctx context.Context, q LogQuery, emit func([]machine.LogLine) error) error {
	cursor := logCursor{host: h, query: q}
	batch, err := cursor.tail(ctx)
	if err != nil {
		return err
	}
	if !q.Follow && ctx.Err() != nil {
		return ctx.Err() // the search was cut short
	}
	if !q.Follow {
		return emit(batch)
	}
	for idle := false; ctx.Err() == nil; {
		if err := emit(batch); err != nil {
			return err
		}
		if idle {
			tasks.Pause(ctx, logPollInterval)
		}
		batch, idle, err = cursor.next(ctx)
		if err != nil {
			return err
		}
	}
	return nil
}

// logCursor is a position in the log of each machine that a query selects.
type logCursor struct {
	host  *Host
	query LogQuery
	logs  map[string]*machineLog // by machine id
}

type machineLog struct {
	logfile.Reader
	id string
	// archived is set once the log can grow no more, and finished once it has also been read to its end.
	archived, finished bool
}

// tail returns the newest lines of all the machines together. Once it has enough, it reads from each
// further machine only what is newer than those, so the cost is not that of a full tail for each.
func (c *logCursor) tail(ctx context.Context) (newest []machine.LogLine, err error) {
	wanted := c.query.Lines
	var horizon time.Time
	for _, log := range c.selectLogs() {
		lines, err := log.Tail(ctx, wanted, c.query.Filter, horizon)
		if err != nil {
			return nil, err
		}
		log.finished = log.archived
		newest = appendSorted(newest, log.id, lines)
		if len(newest) >= wanted && wanted > 0 {
			newest = newest[len(newest)-wanted:]
			horizon = newest[0].Time
		}
	}
	return newest, nil
}

// next returns some of the lines that have been written since the last call. idle is set if there are no more.
func (c *logCursor) next(ctx context.Context) (batch []machine.LogLine, idle bool, err error) {
	idle = true
	for _, log := range c.selectLogs() {
		if log.finished {
			continue
		}
		lines, err := log.Next()
		if err != nil {
			return nil, false, err
		}
		log.finished = log.archived && log.AtEnd
		idle = idle && len(lines) == 0
		unwanted := func(line machine.LogLine) bool { return ctx.Err() != nil || !c.query.Filter.Matches(line) }
		batch = appendSorted(batch, log.id, slices.DeleteFunc(lines, unwanted))
	}
	return batch, idle, nil
}

// selectLogs returns the logs that the query selects now, newest first. A machine's log enters the
// archive before the machine leaves the host, so in this order of listing no log is missed.
func (c *logCursor) selectLogs() (selected []*machineLog) {
	previous := c.logs
	c.logs = map[string]*machineLog{} // which drops the logs that have been removed
	add := func(id string, archived bool) {
		if c.query.Machine != "" && c.query.Machine != id {
			return
		}
		if c.logs[id] == nil {
			c.logs[id] = cmp.Or(previous[id], &machineLog{id: id, Reader: logfile.Reader{Dir: c.host.logDirOf(id)}})
			selected = append(selected, c.logs[id])
		}
		c.logs[id].archived = archived
	}
	for _, status := range slices.Backward(c.host.List(c.query.App)) {
		add(status.ID, false)
	}
	for _, id := range c.host.logArchive.Machines(c.query.App, c.query.AppID) {
		add(id, true)
	}
	return selected
}

// appendSorted adds one machine's lines to a batch that is sorted by time.
func appendSorted(batch []machine.LogLine, id string, lines []machine.LogLine) []machine.LogLine {
	for _, line := range lines {
		line.Machine = id
		batch = append(batch, line)
	}
	if len(lines) > 0 {
		slices.SortStableFunc(batch, func(a, b machine.LogLine) int { return a.Time.Compare(b.Time) })
	}
	return batch
}
