package apiserver

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/google/go-containerregistry/pkg/name"

	"rouse/internal/base/tasks"
	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
	"rouse/internal/model/imageref"
	"rouse/internal/model/machine"
)

// listMachines asks each host that has machines of the app. If a host does not answer, its
// machines are shown as the view last heard of them.
func (s *Server) listMachines(r *http.Request) ([]api.Machine, error) {
	app, err := s.Fleet.App(r.PathValue("app"))
	if err != nil {
		return nil, err
	}
	machines, err := s.listMachinesHere(r)
	if err != nil {
		return nil, err
	}
	listings := slices.DeleteFunc(s.Fleet.Machines(app.Name), func(m cluster.Listing) bool { return m.Host == s.Fleet.Self })
	var mu sync.Mutex
	err = errors.Join(tasks.Each(hostsOf(listings), func(host string) error {
		ctx, cancel := s.Fleet.QuickCall(r.Context(), host)
		defer cancel()
		theirs, err := fetch[[]api.Machine](ctx, s, host, get(r.URL.RequestURI()))
		if isUnanswered(err) {
			theirs = lastHeard(r, listings, host)
			err = nil
		}
		for i := range theirs { // for a host of release 1.0.0
			theirs[i].Config.Guest = theirs[i].Config.Guest.WithDefaults()
			theirs[i].FlyVersion = theirs[i].Version
		}
		mu.Lock()
		defer mu.Unlock()
		machines = append(machines, theirs...)
		return err
	})...)
	slices.SortFunc(machines, func(a, b api.Machine) int { return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID)) })
	return machines, err
}

func (s *Server) listMachinesHere(r *http.Request) ([]api.Machine, error) {
	machines := []api.Machine{}
	for _, status := range s.Fleet.Host.List(r.PathValue("app")) {
		if !selects(r, status.Spec, status.State) {
			continue
		}
		shown, err := s.showMachine(status)
		if err != nil {
			return nil, err
		}
		machines = append(machines, shown)
	}
	return machines, nil
}

func lastHeard(r *http.Request, listings []cluster.Listing, host string) (machines []api.Machine) {
	for _, m := range listings {
		if m.Host == host && selects(r, m.Spec, m.State) {
			machines = append(machines, showListing(m))
		}
	}
	return machines
}

// selects applies the query's filters: region, state and metadata.KEY.
func selects(r *http.Request, spec *machine.Spec, state machine.State) bool {
	for name, values := range r.URL.Query() {
		key, isMetadata := strings.CutPrefix(name, "metadata.")
		switch want := values[0]; {
		case want == "":
		case name == "region" && want != spec.Region,
			name == "state" && !slices.Contains(strings.Split(want, ","), string(state)),
			isMetadata && spec.Config.Metadata[key] != want:
			return false
		}
	}
	return true
}

func (s *Server) showMachine(status machine.Status) (api.Machine, error) {
	shown := showListing(cluster.Listing{Spec: status.Spec, Host: status.Host, Condition: status.Condition()})
	if listing, ok := s.Fleet.Machine(status.ID); ok {
		shown.Retired = listing.Retired && listing.Version == status.Version
		shown.Deposed = shown.Retired && listing.Deposed
	}
	events, err := s.Fleet.Host.Events(status.ID, inlineEvents)
	shown.HostStatus = api.HostOK
	shown.LastExit = status.LastExit
	shown.Usage = new(s.Fleet.Host.Usage(status.ID))
	if v, _, found := s.Fleet.Host.Volume(status.Config.Mount().Volume); found {
		shown.Volume = &v
	}
	shown.InFlight = s.Fleet.Gates.InFlight(status.App, status.ID)
	shown.Checks = append(shown.Checks, status.Checks...)
	shown.Events = append(shown.Events, events...)
	return shown, err
}

func showListing(m cluster.Listing) api.Machine {
	updated := m.UpdatedAt
	if m.Since.After(updated) {
		updated = m.Since
	}
	config := m.Config
	config.Guest = config.Guest.WithDefaults()
	return api.Machine{
		ID:            m.ID,
		Name:          m.Name,
		State:         m.State,
		Region:        m.Region,
		Host:          m.Host,
		HostStatus:    api.HostUnreachable,
		OnDemand:      m.OnDemand,
		Retired:       m.Retired,
		Deposed:       m.Deposed,
		Cordoned:      m.Cordoned,
		ImageRef:      imageRefOf(m.Config.Image),
		Driver:        m.Driver,
		PrivateIP:     m.IP.Addr(),
		Version:       m.Version,
		FlyVersion:    m.Version,
		Config:        config,
		CreatedAt:     m.CreatedAt,
		UpdatedAt:     updated,
		SecretsDigest: m.Secrets.Digest(),
		Checks:        []machine.CheckResult{},
		Events:        []machine.Event{},
	}
}

func imageRefOf(image string) (ref api.ImageRef) {
	if imageref.IsBundle(image) {
		return api.ImageRef{Repository: "bundle", Digest: strings.TrimPrefix(image, machine.BundlePrefix)}
	}
	ref.Repository, ref.Digest, _ = strings.Cut(image, "@")
	if tag, err := name.NewTag(ref.Repository, name.WithDefaultTag("")); err == nil && imageref.InRegistry(image) {
		ref.Registry = tag.RegistryStr()
		ref.Repository = tag.RepositoryStr()
		ref.Tag = tag.TagStr()
	}
	return ref
}
