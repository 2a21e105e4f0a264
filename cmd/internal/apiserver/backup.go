package apiserver

import (
	"net/http"
	"time"

	"rouse/internal/model/api"
)

func (s *Server) sendBackup(w http.ResponseWriter, r *http.Request) {
	if !s.backingUp.TryLock() {
		s.writeError(w, r, &api.Error{
			HTTPStatus: http.StatusServiceUnavailable,
			Message:    "another backup of this node is under way: try again",
		})
		return
	}
	defer s.backingUp.Unlock()
	b, err := s.BackUp()
	if err != nil {
		s.writeError(w, r, err)
		return
	}
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(uploadTimeout))
	w.Header().Set("Content-Type", "application/octet-stream")
	_ = b.Write(w) // the format lets the client detect a backup that was cut short
}
