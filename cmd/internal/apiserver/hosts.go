package apiserver

import (
	"net/http"
	"slices"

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

func (s *Server) listRegions(*http.Request) (api.Regions, error) {
	list := api.Regions{Regions: []api.Region{}, Nearest: s.nearestRegion()}
	for _, code := range slices.Sorted(slices.Values(s.regionsIn("any"))) {
		if code != "any" { // which regionsIn returns if there is no host
			list.Regions = append(list.Regions, api.Region{Code: code, Name: code})
		}
	}
	return list, nil
}
