package apiserver

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

func (s *Server) createMachine(r *http.Request) (api.Machine, error) {
	app := r.PathValue("app")
	if err := s.awaitApp(r.Context(), app); err != nil {
		return api.Machine{}, err
	}
	lifetime := s.Fleet.LifetimeOf(app) // now, since the app may be gone when a host takes the order
	req, _, err := readMachineRequest(r)
	if err := cmp.Or(err, s.checkMachineCount(r, app)); err != nil {
		return api.Machine{}, err
	}
	order := cluster.Order{
		App:         app,
		Name:        req.Name,
		Config:      req.Config.Config,
		Launch:      launches(&req),
		Cordoned:    req.SkipServiceRegistration,
		Lease:       requestedLease(r, &req),
		AppLifetime: lifetime,
	}
	if order.Secrets, err = s.secretsFor(r.Context(), app, &req); err != nil {
		return api.Machine{}, err
	}
	if order.ExcludeHosts, err = s.hostsWatched(r.Context(), app, order.Config.Standbys); err != nil {
		return api.Machine{}, err
	}
	if err := cmp.Or(machine.CheckName("machine name", cmp.Or(req.Name, app)), order.Config.Validate()); err != nil {
		return api.Machine{}, err
	}
	if err := s.complete(r, app, &order.Config, ""); err != nil {
		return api.Machine{}, err
	}
	if req.Name != "" {
		release, err := s.reserveName(app, req.Name)
		if err != nil {
			return api.Machine{}, err
		}
		defer release()
	}
	// A host finishes an order that it has begun, so the call goes on even if the client leaves.
	ctx, cancel := detached(r, createTimeout)
	defer cancel()
	regions := cmp.Or(req.Region, s.regionOfVolume(app, order.Config.Mount().Volume), s.nearestRegion())
	host, id, err := s.place(ctx, regions, order)
	if err != nil {
		return api.Machine{}, err
	}
	s.Fleet.Refresh(ctx, host)
	shown, err := s.fetchMachine(ctx, host, app, id)
	return withNonce(shown, order.Lease), err
}

// reserveName keeps other requests to this node from using a machine's name until release.
// A request to another node is caught by the hosts, whose offers say whether they have the name.
func (s *Server) reserveName(app, name string) (release func(), err error) {
	taken := machine.Errorf(machine.ErrNameTaken, "app %s already has a machine named %s", app, name)
	key := app + "/" + name
	if _, busy := s.naming.LoadOrStore(key, nil); busy {
		return nil, taken
	}
	release = func() { s.naming.Delete(key) }
	if slices.ContainsFunc(s.Fleet.Machines(app), func(m cluster.Listing) bool { return m.Name == name }) {
		release()
		return nil, taken
	}
	return release, nil
}

// complete checks a config's priority and ports, pins its images other than imageInUse, and fills in its volume's name.
func (s *Server) complete(r *http.Request, app string, config *machine.Config, imageInUse string) error {
	ctx := r.Context()
	if i := slices.IndexFunc(config.Containers, func(c machine.ContainerConfig) bool { return c.Image == "" }); i >= 0 {
		return machine.Errorf(machine.ErrInvalid, "container %s has no image", config.Containers[i].Name)
	}
	if config.Image == "" {
		return machine.Errorf(machine.ErrInvalid, "the config has no image")
	}
	if err := cmp.Or(s.checkPriority(r, app, config), s.checkPorts(app, config)); err != nil {
		return err
	}
	if config.IsMirrorStandby() {
		return machine.Errorf(machine.ErrInvalid,
			"a standby cannot have a volume, since it would not have its primary's data. With copies = 2 in [mounts], the mirror's host keeps one that follows the primary")
	}
	if len(config.Mounts) > 0 {
		volume, err := s.awaitVolume(ctx, app, config.Mount().Volume)
		if err != nil {
			return machine.Errorf(machine.ErrInvalid, "config.mounts has %q, which is not the id of a volume of %s", config.Mount().Volume, app)
		}
		config.Mounts[0].Name = volume.Name
	}
	ctx, cancel := context.WithTimeout(ctx, pinTimeout)
	defer cancel()
	return config.ReplaceImages(func(image string) (string, error) {
		if image == imageInUse {
			return image, nil
		}
		return s.uploaderOf(r).PinImage(ctx, image)
	})
}

// checkPorts refuses a port that another app has and cannot share.
func (s *Server) checkPorts(app string, config *machine.Config) error {
	wanted := config.ExtraPorts()
	if len(wanted) == 0 {
		return nil
	}
	for _, m := range s.Fleet.AllMachines() {
		for _, theirs := range m.Config.ExtraPorts() {
			if m.App != app && slices.ContainsFunc(wanted, func(p machine.Port) bool { return p.Conflicts(&theirs) }) {
				return machine.Errorf(machine.ErrInvalid,
					"app %s has port %d, and apps can share one only if all give it the tls handler, or all http alone: use another", m.App, theirs.Port)
			}
		}
	}
	return nil
}

// launches reports whether the request starts its machine. Only a failover starts a standby.
func launches(r *api.MachineRequest) bool { return !r.SkipLaunch && !r.Config.IsStandby() }

// hostsWatched returns the hosts of the machines that a standby is to watch.
func (s *Server) hostsWatched(ctx context.Context, app string, ids []string) (hosts []string, err error) {
	for _, id := range ids {
		m, found := s.awaitMachine(ctx, id)
		if !found || m.App != app || m.Config.IsStandby() {
			return nil, machine.Errorf(machine.ErrInvalid, "config.standbys has %q, which is not a machine of %s, or is a standby itself", id, app)
		}
		hosts = append(hosts, m.Host)
	}
	return hosts, nil
}

// place tries a comma-separated list of regions in turn.
func (s *Server) place(ctx context.Context, regions string, order cluster.Order) (host, id string, err error) {
	var refusals []string
	for _, region := range s.regionsIn(regions) {
		host, id, err = s.Fleet.Market.Place(ctx, region, order)
		if !errors.Is(err, machine.ErrNoRoom) {
			return host, id, err
		}
		refusals = append(refusals, err.Error())
	}
	return "", "", machine.Errorf(machine.ErrNoRoom, "%s", strings.Join(refusals, "\n"))
}

// regionsIn splits a list of regions, and expands each alias to the regions with hosts, nearest first.
func (s *Server) regionsIn(list string) (regions []string) {
	hosts := s.Fleet.Nearest(func(p cluster.Member) bool { return p.Host })
	for name := range strings.SplitSeq(list, ",") {
		name := strings.TrimSpace(name)
		known := false
		for _, host := range hosts {
			if name == "any" || slices.Contains(cluster.RegionsIn(name), host.Region) {
				known = true
				if !slices.Contains(regions, host.Region) {
					regions = append(regions, host.Region)
				}
			}
		}
		if !known {
			regions = append(regions, name) // the market will say that no host is there
		}
	}
	return regions
}

// nearestRegion returns the node's own region if that has a host, and otherwise the nearest host's.
func (s *Server) nearestRegion() string {
	self, _ := s.Fleet.Peer(s.Fleet.Self)
	hosts := s.Fleet.Nearest(func(p cluster.Member) bool { return p.Host })
	if len(hosts) == 0 || slices.ContainsFunc(hosts, func(p cluster.Member) bool { return p.Region == self.Region }) {
		return self.Region
	}
	return hosts[0].Region
}

func (s *Server) fetchMachine(ctx context.Context, host, app, id string) (api.Machine, error) {
	if host != s.Fleet.Self {
		return fetch[api.Machine](ctx, s, host, get("/v1/apps/"+app+"/machines/"+id))
	}
	status, err := s.Fleet.Host.Get(id)
	if err != nil {
		return api.Machine{}, err
	}
	return s.showMachine(status)
}
