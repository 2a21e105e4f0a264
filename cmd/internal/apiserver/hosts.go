package apiserver

import (
	"net/http"

	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

func (s *Server) cordon(cordoned bool) func(*http.Request) (api.OK, error) {
	return func(r *http.Request) (api.OK, error) {
		name := r.PathValue("name")
		if p, known := s.Fleet.Peer(name); known && !p.Host {
			return api.OK{}, machine.Errorf(machine.ErrInvalid, "%s is only an edge, and takes no machines anyway", name)
		}
		return api.OK{OK: true}, s.Fleet.Cordon(r.Context(), name, cordoned)
	}
}

// removeHost refuses to remove a live node, since its machines would run on unseen.
func (s *Server) removeHost(r *http.Request) (api.OK, error) {
	name := r.PathValue("name")
	if p, _ := s.Fleet.Peer(name); p.Alive {
		return api.OK{}, machine.Errorf(machine.ErrPrecondition, "node %s is running: drain it and stop it first", name)
	}
	return api.OK{OK: true}, s.Fleet.Remove(r.Context(), name)
}
