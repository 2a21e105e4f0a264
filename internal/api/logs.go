package api

import (
	"encoding/json"
	"net/http"
	"time"

	"rouse/hostd"
	"rouse/internal/machine"
)

const (
	defaultLogLines = 100
	maxLogLines     = 10_000
)

// streamLogs writes one JSON object per line.
func (s *Server) streamLogs(w http.ResponseWriter, r *http.Request) {
	query, err := s.readLogQuery(r)
	if err != nil {
		s.writeError(w, r, err)
		return
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	control, encoder := http.NewResponseController(w), json.NewEncoder(w)
	err = s.Host.Logs(r.Context(), query, func(lines []machine.LogLine) error {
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
		panic(http.ErrAbortHandler) // the one way to tell the client that it is not whole
	}
}

func (s *Server) readLogQuery(r *http.Request) (query hostd.LogQuery, err error) {
	query = hostd.LogQuery{App: r.PathValue("app"), Machine: r.URL.Query().Get("machine"), Follow: queryBool(r, "follow")}
	if _, err := s.Apps.Get(query.App); err != nil {
		return query, err
	}
	if query.Machine != "" {
		r.SetPathValue("id", query.Machine)
		if _, err := s.findMachine(r); err != nil {
			return query, err
		}
	}
	query.Lines, err = queryInt(r, "lines", defaultLogLines, maxLogLines)
	return query, err
}
