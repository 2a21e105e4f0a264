package apiserver

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"rouse/hostd"
	"rouse/internal/model/machine"
)

const (
	defaultLogLines = 100
	maxLogLines     = 10_000
)

type logSource func(ctx context.Context, query hostd.LogQuery, emit func([]machine.LogLine) error) error

func (s *Server) streamLogs(w http.ResponseWriter, r *http.Request) {
	app := r.PathValue("app")
	id := r.URL.Query().Get("machine")
	_, err := s.Fleet.App(app)
	if m, found := s.Fleet.Machine(id); err == nil && id != "" && (!found || m.App != app) {
		err = errNoMachine(id)
	}
	switch {
	case err != nil:
		s.writeError(w, r, err)
	case s.Fleet.Control == nil:
		s.streamLogsHere(w, r)
	default:
		s.writeLogs(w, r, s.mergeLogs)
	}
}

func (s *Server) streamLogsHere(w http.ResponseWriter, r *http.Request) {
	s.writeLogs(w, r, s.Fleet.Host.Logs)
}

// writeLogs writes one JSON object per line.
func (s *Server) writeLogs(w http.ResponseWriter, r *http.Request, source logSource) {
	query := hostd.LogQuery{App: r.PathValue("app"), Machine: r.URL.Query().Get("machine"), Follow: queryBool(r, "follow")}
	var err error
	if query.Lines, err = queryInt(r, "lines", defaultLogLines, maxLogLines); err != nil {
		s.writeError(w, r, err)
		return
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	control := http.NewResponseController(w)
	encoder := json.NewEncoder(w)
	err = source(r.Context(), query, func(lines []machine.LogLine) error {
		_ = control.SetWriteDeadline(time.Now().Add(transferTimeout))
		for _, line := range lines {
			if err := encoder.Encode(line); err != nil {
				return err
			}
		}
		return control.Flush()
	})
	if err != nil {
		s.Logger.Debug("a log stream broke off", "app", query.App, "error", err)
		panic(http.ErrAbortHandler) // the only way to tell the client that the stream is incomplete
	}
}
