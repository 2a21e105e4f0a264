package apiserver

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"rouse/hostd"
	"rouse/internal/base/tasks"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

const (
	// mergeInterval is how long followed lines are gathered, to be sorted together.
	mergeInterval = 200 * time.Millisecond
	maxGathered   = 4096
	// reconnectDelay is the pause before a host whose stream broke is asked again.
	reconnectDelay = time.Second
	// catchUpLines is how far back a host's stream begins, to cover what was written while none was open.
	catchUpLines = api.MaxLogLines
)

var errTooFarBehind = fmt.Errorf("its stream has gone on at a later line, and reaches back only %d", catchUpLines)

// followLogs begins with the newest lines of all the app's hosts together. It then streams from those
// hosts, and from any host that gains a machine of the app meanwhile.
func (s *Server) followLogs(ctx context.Context, query hostd.LogQuery, emit func([]machine.LogLine) error) error {
	var following sync.WaitGroup
	defer following.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	// A stream does not mark where its earlier lines end, so those are read first, and then skipped.
	backlog, positions := s.readBacklog(ctx, query)
	if emit(backlog) != nil {
		return io.ErrClosedPipe
	}
	arrivals := make(chan machine.LogLine)
	followed := map[string]bool{}
	var held []machine.LogLine
	for ctx.Err() == nil {
		for _, host := range s.logHosts(query) {
			if followed[host] {
				continue
			}
			followed[host] = true
			position := positions[host]
			if position == nil { // the host has a new machine, whose first lines are wanted
				position = newLogPosition(catchUpLines)
			}
			following.Go(func() { s.followHost(ctx, host, query, position, arrivals) })
		}
		var due []machine.LogLine
		due, held = release(held, gather(ctx, arrivals))
		if emit(due) != nil {
			return io.ErrClosedPipe
		}
	}
	return nil
}

// release returns the lines that have been held for a round, sorted together with any fresh line
// that is no newer. The other fresh lines are held in turn, since a slower host may yet send older ones.
func release(held, fresh []machine.LogLine) (due, stillHeld []machine.LogLine) {
	due = held
	for _, line := range newest(fresh, len(fresh)) {
		if len(held) > 0 && !line.Time.After(held[len(held)-1].Time) {
			due = append(due, line)
		} else {
			stillHeld = append(stillHeld, line)
		}
	}
	return newest(due, len(due)), stillHeld
}

func gather(ctx context.Context, arrivals <-chan machine.LogLine) (lines []machine.LogLine) {
	for due := time.After(mergeInterval); len(lines) < maxGathered; {
		select {
		case line := <-arrivals:
			lines = append(lines, line)
		case <-due:
			return lines
		case <-ctx.Done():
			return lines
		}
	}
	return lines
}

// followHost sends a host's lines from a position on, and reconnects until ctx ends. It reports each gap once.
func (s *Server) followHost(ctx context.Context, host string, query hostd.LogQuery, position *logPosition, arrivals chan<- machine.LogLine) {
	send := func(line machine.LogLine) {
		select {
		case arrivals <- line:
		case <-ctx.Done():
		}
	}
	for {
		query.Lines = position.reopen()
		err := s.readLogs(ctx, host, query, func(line machine.LogLine) {
			position.gapReported = false
			if position.missesLinesBefore(line) {
				send(gapNote(host, errTooFarBehind))
			}
			if position.advance(line) {
				send(line)
			}
		})
		if err != nil && !position.gapReported && ctx.Err() == nil {
			position.gapReported = true
			send(gapNote(host, err))
		}
		if !tasks.Pause(ctx, reconnectDelay) {
			return
		}
	}
}
