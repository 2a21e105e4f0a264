package apiserver

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"rouse/hostd"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

const (
	defaultLogLines = 100
	// logSearchTimeout bounds a search of the hosts' lines from the past.
	logSearchTimeout = 2 * time.Minute
)

type logSource func(ctx context.Context, query hostd.LogQuery, emit func([]machine.LogLine) error) error

func (s *Server) streamLogs(w http.ResponseWriter, r *http.Request) {
	query, err := parseLogQuery(r, api.MaxLogLines)
	if err == nil {
		err = s.checkLogsExist(r.Context(), query)
	}
	if err != nil {
		s.writeError(w, r, err)
		return
	}
	query.AppID, _ = s.Fleet.AppID(query.App) // an app without a record has no kept logs
	source := s.mergeLogs
	if s.Fleet.Control == nil {
		source = s.Fleet.Host.Logs
	}
	s.writeLogs(w, r, query, s.whileAppLasts(notingMore(source)))
}

// whileAppLasts returns a source that ends with its app, and so never shows a later app of the same name.
func (s *Server) whileAppLasts(source logSource) logSource {
	return func(ctx context.Context, query hostd.LogQuery, emit func([]machine.LogLine) error) error {
		ctx, end := context.WithCancel(ctx)
		defer end()
		return source(ctx, query, func(lines []machine.LogLine) error {
			if id, _ := s.Fleet.AppID(query.App); query.AppID != "" && id != query.AppID {
				end()
				return nil
			}
			return emit(lines)
		})
	}
}

// streamLogsHere answers another node, which asks for one line more than it will show.
func (s *Server) streamLogsHere(w http.ResponseWriter, r *http.Request) {
	query, err := parseLogQuery(r, api.MaxLogLines+1)
	if err != nil {
		s.writeError(w, r, err)
		return
	}
	query.AppID = r.URL.Query().Get("app_id")
	s.writeLogs(w, r, query, s.Fleet.Host.Logs)
}

func parseLogQuery(r *http.Request, mostLines int) (query hostd.LogQuery, err error) {
	values := r.URL.Query()
	query = hostd.LogQuery{App: r.PathValue("app"), Machine: values.Get("machine"), Follow: queryBool(r, "follow")}
	query.Filter, err = machine.ParseLogFilter(values.Get("since"), values.Get("grep"), values.Get("stream"), time.Now().UTC())
	if err != nil {
		return query, err
	}
	usualLines := defaultLogLines
	if !query.Filter.Since.IsZero() {
		usualLines = api.MaxLogLines
	}
	query.Lines, err = queryInt(r, "lines", usualLines, mostLines)
	return query, err
}

// checkLogsExist fails for an app that does not exist, and for a machine that neither exists nor has left its logs.
func (s *Server) checkLogsExist(ctx context.Context, query hostd.LogQuery) error {
	_, err := s.Fleet.App(query.App)
	if err != nil || query.Machine == "" {
		return err
	}
	if m, found := s.Fleet.Machine(query.Machine); found && m.App == query.App {
		return nil
	}
	found, silent := s.Fleet.FindKeptLogs(ctx, query.App, query.Machine)
	switch {
	case found:
		return nil
	case len(silent) > 0:
		return fmt.Errorf("%w, unless its logs are on %s, which cannot be reached", errNoMachine(query.Machine), strings.Join(silent, " or "))
	}
	return errNoMachine(query.Machine)
}

// notingMore returns a source that says so if a query with a start time matches more lines than it asks for.
func notingMore(source logSource) logSource {
	return func(ctx context.Context, query hostd.LogQuery, emit func([]machine.LogLine) error) error {
		if query.Filter.Since.IsZero() {
			return source(ctx, query, emit)
		}
		lines, more, err := readPast(ctx, source, query)
		if err != nil {
			return err
		}
		if query.Follow {
			lines = nil // the stream below begins with them
		}
		if more {
			lines = append(lines, api.MoreLinesNote(withoutApp(query)))
		}
		if err := emit(lines); err != nil || !query.Follow {
			return err
		}
		return source(ctx, query, emit)
	}
}

// readPast returns the lines and notes with which a query begins, and whether earlier lines match too.
func readPast(ctx context.Context, source logSource, query hostd.LogQuery) (lines []machine.LogLine, more bool, err error) {
	query.Follow = false
	query.Lines++
	count := 0
	err = source(ctx, query, func(batch []machine.LogLine) error {
		lines = append(lines, batch...)
		return nil
	})
	for _, line := range lines {
		if !isLogNote(line) {
			count++
		}
	}
	if count < query.Lines {
		return lines, false, err
	}
	oldest := slices.IndexFunc(lines, func(line machine.LogLine) bool { return !isLogNote(line) })
	return slices.Delete(lines, oldest, oldest+1), true, err
}

func isLogNote(line machine.LogLine) bool { return line.Machine == "" }

func withoutApp(query hostd.LogQuery) api.LogQuery {
	return api.LogQuery{Machine: query.Machine, Lines: query.Lines, Follow: query.Follow, Filter: query.Filter}
}

// writeLogs writes one JSON object per line.
func (s *Server) writeLogs(w http.ResponseWriter, r *http.Request, query hostd.LogQuery, source logSource) {
	w.Header().Set("Content-Type", "application/x-ndjson")
	control := http.NewResponseController(w)
	encoder := json.NewEncoder(w)
	emit := func(lines []machine.LogLine) error {
		_ = control.SetWriteDeadline(time.Now().Add(transferTimeout))
		for _, line := range lines {
			if err := encoder.Encode(line); err != nil {
				return err
			}
		}
		return control.Flush()
	}
	if queryBool(r, "probe") {
		_ = emit([]machine.LogLine{api.LogNote(api.ProbeAnswer)}) // it fails only if the caller has left
		return
	}
	var err error
	if !query.Filter.IsZero() {
		err = emit(nil) // a search may take longer than the caller waits for the answer to begin
	}
	if err == nil {
		err = source(r.Context(), query, emit)
	}
	if err != nil {
		s.Logger.Debug("a log stream broke off", "app", query.App, "error", err)
		panic(http.ErrAbortHandler) // the only way to tell the client that the stream is incomplete
	}
}
