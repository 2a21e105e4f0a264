package hostd

import (
	"context"
	"slices"
	"time"

	"rouse/hostd/internal/drivers/driver"
	"rouse/hostd/internal/logfile"
	"rouse/internal/base/tasks"
	"rouse/internal/model/machine"
)

const logPollInterval = 100 * time.Millisecond

// LogQuery selects an app's output.
type LogQuery struct {
	App string
	// Machine, if set, is the id of the only machine to read.
	Machine string
	// Lines is how many of the newest lines to begin with.
	Lines int
	// Follow goes on with new lines, and new machines, until the context ends.
	Follow bool
}

// Logs passes lines to emit in batches, each sorted by time.
func (h *Host) Logs(ctx context.Context, q LogQuery, emit func([]machine.LogLine) error) error {
	cursor := logCursor{host: h, query: q}
	batch, err := cursor.read(func(r *logfile.Reader) ([]machine.LogLine, error) { return r.Tail(q.Lines) })
	if err != nil {
		return err
	}
	if !q.Follow {
		return emit(batch[max(0, len(batch)-q.Lines):])
	}
	for {
		if err := emit(batch); err != nil {
			return err
		}
		if len(batch) == 0 {
			tasks.Pause(ctx, logPollInterval)
		}
		if ctx.Err() != nil {
			return nil
		}
		if batch, err = cursor.read((*logfile.Reader).Next); err != nil {
			return err
		}
	}
}

// logCursor is a position in the log of each machine that a query selects.
type logCursor struct {
	host    *Host
	query   LogQuery
	readers map[string]*logfile.Reader // by machine id
}

// read calls next for each machine that the query selects now, and returns all the lines, sorted by time.
func (c *logCursor) read(next func(*logfile.Reader) ([]machine.LogLine, error)) (batch []machine.LogLine, err error) {
	previous := c.readers
	c.readers = map[string]*logfile.Reader{} // which drops the readers of destroyed machines
	for _, status := range c.host.List(c.query.App) {
		if c.query.Machine != "" && c.query.Machine != status.ID {
			continue
		}
		reader := previous[status.ID]
		if reader == nil {
			reader = logfile.NewReader(driver.Machine{Dir: c.host.machineDir(status.ID)}.LogDir())
		}
		c.readers[status.ID] = reader
		lines, err := next(reader)
		if err != nil {
			return nil, err
		}
		for _, line := range lines {
			line.Machine = status.ID
			batch = append(batch, line)
		}
	}
	slices.SortStableFunc(batch, func(a, b machine.LogLine) int { return a.Time.Compare(b.Time) })
	return batch, nil
}
