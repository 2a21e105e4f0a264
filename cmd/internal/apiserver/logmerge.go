package apiserver

import (
	"context"
	"fmt"
	"io"
	"net/url"
	"slices"
	"sync"
	"time"

	"rouse/hostd"
	"rouse/internal/base/tasks"
	"rouse/internal/model/api"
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
	timeout := transferTimeout
	if !query.Filter.IsZero() {
		timeout = logSearchTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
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
			if isLogNote(line) {
				gaps = append(gaps, line)
				return
			}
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

// logHosts returns the hosts that have machines of the app, or have kept logs of its destroyed ones.
func (s *Server) logHosts(query hostd.LogQuery) []string {
	if query.Machine == "" {
		hosts := slices.Concat(hostsOf(s.Fleet.Machines(query.App)), s.Fleet.LogKeepers(query.App))
		slices.Sort(hosts)
		return slices.Compact(hosts)
	}
	if m, found := s.Fleet.Machine(query.Machine); found {
		return []string{m.Host}
	}
	// A host that answers has the machine's logs, as checkLogsExist has found, so the others leave no gap.
	return slices.DeleteFunc(s.Fleet.LogKeepers(query.App), func(host string) bool {
		_, err := s.Fleet.Reach(host)
		return err != nil
	})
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
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	to, err := s.Fleet.Reach(host)
	if err != nil {
		return err
	}
	open := func(values url.Values) (io.ReadCloser, error) {
		values.Set("app_id", query.AppID)
		// Of a followed stream, only the wait for it to begin has a deadline.
		opening, stopTimer := s.Fleet.QuickCall(ctx, host)
		defer stopTimer()
		liftDeadline := context.AfterFunc(opening, cancel)
		defer liftDeadline()
		return s.Fleet.Control.Open(ctx, to, get("/v1/apps/"+query.App+"/logs?"+values.Encode()))
	}
	return api.LogReader{Open: open, Node: "host " + host}.Read(withoutApp(query), each)
}
