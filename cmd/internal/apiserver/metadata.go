package apiserver

import (
	"cmp"
	"maps"
	"net/http"

	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

var errNoValue = machine.Errorf(machine.ErrInvalid, `the request has no value: send one like {"value": "text"}`)

func (s *Server) getMetadata(_ *http.Request, status machine.Status) (map[string]string, error) {
	metadata := map[string]string{}
	maps.Copy(metadata, status.Config.Metadata)
	return metadata, nil
}

func (s *Server) setAllMetadata(r *http.Request, status machine.Status) (none, error) {
	req, err := readJSON[api.MetadataRequest](r)
	if err != nil || req.Metadata == nil {
		return none{}, cmp.Or(err, machine.Errorf(machine.ErrInvalid, `the request has no metadata: send it like {"metadata": {"key": "value"}}`))
	}
	return none{}, s.Fleet.Host.SetMetadata(r.Context(), status.ID, req.Metadata, r.Method == http.MethodPut)
}

func (s *Server) setMetadata(r *http.Request, status machine.Status) (none, error) {
	req, err := readJSON[api.ValueRequest](r)
	if err != nil || req.Value == nil {
		return none{}, cmp.Or(err, errNoValue)
	}
	return none{}, s.Fleet.Host.SetMetadata(r.Context(), status.ID, map[string]*string{r.PathValue("key"): req.Value}, false)
}

func (s *Server) deleteMetadata(r *http.Request, status machine.Status) (none, error) {
	return none{}, s.Fleet.Host.SetMetadata(r.Context(), status.ID, map[string]*string{r.PathValue("key"): nil}, false)
}
