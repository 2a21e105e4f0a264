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
	batch, err := cursor.tail()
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
		if batch, err = cursor.next(); err != nil {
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

// tail returns the newest lines of all the machines together. Once it has enough, it reads from each
// further machine only what is newer than those, so the cost is not that of a full tail for each.
func (c *logCursor) tail() (newest []machine.LogLine, err error) {
	wanted := c.query.Lines
	err = c.eachReader(func(id string, r *logfile.Reader) error {
		var since time.Time
		if len(newest) >= wanted && wanted > 0 {
			newest = newest[len(newest)-wanted:]
			since = newest[0].Time
		}
		lines, err := r.Tail(wanted, since)
		newest = appendSorted(newest, id, lines)
		return err
	})
	return newest, err
}

// next returns some of the lines that have been written since the last call.
func (c *logCursor) next() (batch []machine.LogLine, err error) {
	err = c.eachReader(func(id string, r *logfile.Reader) error {
		lines, err := r.Next()
		batch = appendSorted(batch, id, lines)
		return err
	})
	return batch, err
}

// eachReader calls read for each machine that the query selects now, newest first.
func (c *logCursor) eachReader(read func(id string, r *logfile.Reader) error) error {
	previous := c.readers
	c.readers = map[string]*logfile.Reader{} // which drops the readers of destroyed machines
	for _, status := range slices.Backward(c.host.List(c.query.App)) {
		if c.query.Machine != "" && c.query.Machine != status.ID {
			continue
		}
		reader := previous[status.ID]
		if reader == nil {
			reader = logfile.NewReader(driver.Machine{Dir: c.host.machineDir(status.ID)}.LogDir())
		}
		c.readers[status.ID] = reader
		if err := read(status.ID, reader); err != nil {
			return err
		}
	}
	return nil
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
