package apiserver

import (
	"cmp"
	"net/http"
	"slices"

	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

func (s *Server) listHosts(*http.Request) ([]api.Host, error) {
	var hosts []api.Host
	for _, p := range s.Fleet.Peers() {
		totals := s.Fleet.HostTotals(p.Name)
		host := api.Host{
			Node:     p.Node,
			Status:   api.HostUnreachable,
			Cordoned: p.Cordoned,
			NoTunnel: p.Alive && p.NoTunnel,
			Machines: totals.Machines,
			Running:  totals.Running,
			Used:     totals.Used,
		}
		if p.Alive {
			host.Status = api.HostOK
		}
		if p.Alive && p.RoundTrip != cluster.Unmeasured {
			host.RoundTrip = new(machine.Duration(p.RoundTrip))
		}
		hosts = append(hosts, host)
	}
	slices.SortStableFunc(hosts, func(a, b api.Host) int { return cmp.Compare(a.Region, b.Region) })
	return hosts, nil
}

func (s *Server) query(r *http.Request) (cluster.QueryResult, error) {
	req, err := readJSON[api.Query](r)
	if err != nil {
		return cluster.QueryResult{}, err
	}
	return s.Fleet.Query(r.Context(), req.SQL)
}

// why explains routing as this node sees it, or as the edge does whose name or region is in ?from.
func (s *Server) why(r *http.Request) (api.Why, error) {
	app, err := s.Fleet.App(r.PathValue("app"))
	from := r.URL.Query().Get("from")
	if err != nil || from == "" {
		return s.whyHere(r)
	}
	edges := s.Fleet.Nearest(func(p cluster.Member) bool { return p.Edge && (p.Region == from || p.Name == from) })
	switch {
	case len(edges) == 0:
		return api.Why{}, machine.Errorf(machine.ErrInvalid, "no live edge has the name or region %q: see `rouse hosts`", from)
	case edges[0].Name == s.Fleet.Self:
		return s.whyHere(r)
	}
	return fetch[api.Why](r.Context(), s, edges[0].Name, get("/v1/apps/"+app.Name+"/why"))
}

func (s *Server) whyHere(r *http.Request) (api.Why, error) {
	app, err := s.Fleet.App(r.PathValue("app"))
	if err != nil {
		return api.Why{}, err
	}
	self, _ := s.Fleet.Peer(s.Fleet.Self)
	why := api.Why{App: app.Name, Node: self.Name, Region: self.Region, Candidates: []cluster.Candidate{}, Placements: []api.Placement{}}
	if route := s.Fleet.Router.Route(app.Name); route != nil {
		why.Candidates = route.Explain()
	}
	machines := s.Fleet.Machines(app.Name)
	order, regions := s.Fleet.Market.OrderFor(app.Name)
	if len(regions) == 0 && len(machines) > 0 { // no request may place the app, so show where a clone would go
		order = cluster.Order{App: app.Name, Config: machines[0].Config.WithoutStandbys(), Launch: true}
		regions = []string{machines[0].Region}
	}
	why.Wake = order.Config.Wake.WithDefaults()
	why.Needs = order.Config.Guest.Needs()
	for _, region := range regions {
		why.Placements = append(why.Placements, api.Placement{Region: region, Bids: s.Fleet.Market.Bids(r.Context(), region, order)})
	}
	return why, nil
}
