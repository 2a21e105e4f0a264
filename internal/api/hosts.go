package api

import (
	"net/http"

	"rouse/internal/machine"
)

func (s *Server) cordon(cordoned bool) func(*http.Request) (OK, error) {
	return func(r *http.Request) (OK, error) {
		name := r.PathValue("name")
		if p, known := s.Fleet.Peer(name); known && !p.Host {
			return OK{}, machine.Errorf(machine.ErrInvalid, "%s is only an edge, and takes no machines anyway", name)
		}
		return OK{true}, s.Fleet.Cordon(r.Context(), name, cordoned)
	}
}

// removeHost refuses a node that runs, whose machines would run on unseen.
func (s *Server) removeHost(r *http.Request) (OK, error) {
	name := r.PathValue("name")
	if p, _ := s.Fleet.Peer(name); p.Alive {
		return OK{}, machine.Errorf(machine.ErrPrecondition, "node %s is running: drain it and stop it first", name)
	}
	return OK{true}, s.Fleet.Remove(r.Context(), name)
}
