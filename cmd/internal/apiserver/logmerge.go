package apiserver

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"rouse/hostd"
	"rouse/internal/base/tasks"
	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// mergeLogs is a logSource for all of an app's hosts.
func (s *Server) mergeLogs(ctx context.Context, query hostd.LogQuery, emit func([]machine.LogLine) error) error {
	if query.Follow {
		return s.followLogs(ctx, query, emit)
	}
	lines, _ := s.readBacklog(ctx, query)
	return emit(lines)
}

// readBacklog returns the newest lines of all hosts together, and then a note for each host that
// did not answer. It also returns how far it has read each host.
func (s *Server) readBacklog(ctx context.Context, query hostd.LogQuery) ([]machine.LogLine, map[string]*logPosition) {
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	query.Follow = false
	wanted := query.Lines
	query.Lines = max(wanted, 1) // a host's position needs its latest line, even if no line is wanted
	hosts := s.logHosts(query)
	positions := map[string]*logPosition{}
	for _, host := range hosts {
		positions[host] = newLogPosition(catchUpLines) // which stands if the host has no line yet
	}
	var mu sync.Mutex
	var lines, gaps []machine.LogLine
	errs := tasks.Each(hosts, func(host string) error {
		return s.readLogs(ctx, host, query, func(line machine.LogLine) {
			positions[host].advance(line)
			mu.Lock()
			defer mu.Unlock()
			lines = append(lines, line)
			if len(lines) > 2*wanted {
				lines = newest(lines, wanted)
			}
		})
	})
	for i, err := range errs {
		if err != nil {
			gaps = append(gaps, gapNote(hosts[i], err))
			positions[hosts[i]].gapReported = true
			positions[hosts[i]].firstLines = wanted
		}
	}
	return append(newest(lines, wanted), gaps...), positions
}

func newest(lines []machine.LogLine, count int) []machine.LogLine {
	slices.SortStableFunc(lines, func(a, b machine.LogLine) int { return a.Time.Compare(b.Time) })
	return lines[max(0, len(lines)-count):]
}

func gapNote(host string, err error) machine.LogLine {
	return machine.LogLine{
		Time:   time.Now().UTC(),
		Stream: machine.StreamRouse,
		Text:   fmt.Sprintf("lines from host %s are missing: %v", host, err),
	}
}

func (s *Server) logHosts(query hostd.LogQuery) []string {
	return hostsOf(slices.DeleteFunc(s.Fleet.Machines(query.App), func(m cluster.Listing) bool {
		return query.Machine != "" && m.ID != query.Machine
	}))
}

func (s *Server) readLogs(ctx context.Context, host string, query hostd.LogQuery, each func(machine.LogLine)) error {
	if host == s.Fleet.Self {
		return s.Fleet.Host.Logs(ctx, query, func(lines []machine.LogLine) error {
			for _, line := range lines {
				each(line)
			}
			return nil
		})
	}
	values := url.Values{"machine": {query.Machine}, "lines": {strconv.Itoa(query.Lines)}, "follow": {strconv.FormatBool(query.Follow)}}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	to, err := s.Fleet.Reach(host)
	if err != nil {
		return err
	}
	// Only the wait for the stream to begin has a deadline.
	opening, stopTimer := s.Fleet.QuickCall(ctx, host)
	defer stopTimer()
	liftDeadline := context.AfterFunc(opening, cancel)
	stream, err := s.Fleet.Control.Open(ctx, to, get("/v1/apps/"+query.App+"/logs?"+values.Encode()))
	liftDeadline()
	if err != nil {
		return err
	}
	defer stream.Close()
	return api.ReadLogLines(stream, each)
}
