package hostd

import (
	"context"
	"path/filepath"
	"slices"
	"time"

	"rouse/hostd/internal/drivers/driver"
	"rouse/hostd/internal/logfile"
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
	readers := map[string]*logfile.Reader{}
	for first := true; ; first = false {
		var batch []machine.LogLine
		previous := readers
		readers = map[string]*logfile.Reader{}
		for _, status := range h.List(q.App) {
			if q.Machine != "" && q.Machine != status.ID {
				continue
			}
			r := previous[status.ID]
			if r == nil {
				r = logfile.NewReader(driver.Machine{Dir: filepath.Join(h.machinesDir(), status.ID)}.LogDir())
			}
			readers[status.ID] = r
			lines, err := readLines(r, status.ID, first, q.Lines)
			if err != nil {
				return err
			}
			batch = append(batch, lines...)
		}
		slices.SortStableFunc(batch, func(a, b machine.LogLine) int { return a.Time.Compare(b.Time) })
		if first && !q.Follow {
			batch = batch[max(0, len(batch)-q.Lines):]
		}
		if err := emit(batch); err != nil || !q.Follow {
			return err
		}
		if len(batch) == 0 {
			select {
			case <-ctx.Done():
			case <-time.After(logPollInterval):
			}
		}
		if ctx.Err() != nil {
			return nil
		}
	}
}

// readLines returns a machine's last tail lines at first, and after that some
// of those that are new.
func readLines(r *logfile.Reader, id string, first bool, tail int) (lines []machine.LogLine, err error) {
	if first {
		if err := r.SeekTail(tail); err != nil {
			return nil, err
		}
	}
	for {
		more, err := r.Next()
		for _, line := range more {
			line.Machine = id
			lines = append(lines, line)
		}
		if err != nil || len(more) == 0 || !first || len(lines) >= tail {
			return lines, err
		}
	}
}
