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

const (
	// mergeInterval is how long followed lines are gathered, to be sorted together.
	mergeInterval = 200 * time.Millisecond
	maxGathered   = 4096
	// reconnectDelay is the pause before a host whose stream broke is asked again.
	reconnectDelay = time.Second
)

// mergeLogs is a logSource for all of an app's hosts.
func (s *Server) mergeLogs(ctx context.Context, query hostd.LogQuery, emit func([]machine.LogLine) error) error {
	if query.Follow {
		return s.followLogs(ctx, query, emit)
	}
	var mu sync.Mutex
	var lines, gaps []machine.LogLine
	hosts := s.logHosts(query)
	errs := tasks.Each(hosts, func(host string) error {
		return s.readLogs(ctx, host, query, func(line machine.LogLine) {
			mu.Lock()
			defer mu.Unlock()
			if isLogNote(line) {
				gaps = append(gaps, line)
				return
			}
			lines = append(lines, line)
			if len(lines) > 2*query.Lines {
				lines = newest(lines, query.Lines)
			}
		})
	})
	for i, err := range errs {
		if err != nil {
			gaps = append(gaps, gapNote(hosts[i], err))
		}
	}
	return emit(append(newest(lines, query.Lines), gaps...))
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

// followLogs streams from the app's hosts, and from any host that gains a machine of the app meanwhile.
func (s *Server) followLogs(ctx context.Context, query hostd.LogQuery, emit func([]machine.LogLine) error) error {
	var following sync.WaitGroup
	defer following.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	arrivals := make(chan machine.LogLine)
	followed := map[string]bool{}
	for ctx.Err() == nil {
		for _, host := range s.logHosts(query) {
			if followed[host] {
				continue
			}
			followed[host] = true
			hostQuery := query
			following.Go(func() { s.followHost(ctx, host, hostQuery, arrivals) })
		}
		lines := gather(ctx, arrivals)
		if emit(newest(lines, len(lines))) != nil {
			return io.ErrClosedPipe
		}
		query.Lines = defaultLogLines // a host that joins later has a new machine, whose first lines are wanted
	}
	return nil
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

// followHost reconnects until ctx ends. It reports each gap in a host's lines once.
func (s *Server) followHost(ctx context.Context, host string, query hostd.LogQuery, arrivals chan<- machine.LogLine) {
	gapReported := false
	send := func(line machine.LogLine) {
		select {
		case arrivals <- line:
		case <-ctx.Done():
		}
	}
	for {
		err := s.readLogs(ctx, host, query, func(line machine.LogLine) {
			gapReported = false
			send(line)
		})
		if err != nil && !gapReported && ctx.Err() == nil {
			gapReported = true
			send(gapNote(host, err))
		}
		query.Lines = 0 // earlier lines have been sent
		select {
		case <-time.After(reconnectDelay):
		case <-ctx.Done():
			return
		}
	}
}

func (s *Server) readLogs(ctx context.Context, host string, query hostd.LogQuery, each func(machine.LogLine)) error {
	if !query.Follow {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, logSearchTimeout)
		defer cancel()
	}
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
