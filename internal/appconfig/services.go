package appconfig

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"rouse/internal/machine"
)

// serviceKeys are those that [http_service] and [[services]] share.
type serviceKeys struct {
	InternalPort       int      `toml:"internal_port"`
	AutoStop           autostop `toml:"auto_stop_machines"`
	AutoStart          *bool    `toml:"auto_start_machines"`
	MinMachinesRunning int      `toml:"min_machines_running"`
	Processes          []string `toml:"processes"`
	Concurrency        struct {
		Type      string `toml:"type"`
		SoftLimit int    `toml:"soft_limit"`
		HardLimit int    `toml:"hard_limit"`
	} `toml:"concurrency"`
}

// portKeys are those that [http_service] and [[services.ports]] share.
type portKeys struct {
	ForceHTTPS  bool `toml:"force_https"`
	HTTPOptions struct {
		IdleTimeout int  `toml:"idle_timeout"`
		H2Backend   bool `toml:"h2_backend"`
	} `toml:"http_options"`
	TLSOptions struct {
		ALPN []string `toml:"alpn"`
	} `toml:"tls_options"`
}

type httpService struct {
	serviceKeys
	portKeys
	Checks []check `toml:"checks"`
}

type service struct {
	serviceKeys
	Protocol string `toml:"protocol"`
	Ports    []struct {
		portKeys
		Port     int      `toml:"port"`
		Handlers []string `toml:"handlers"`
	} `toml:"ports"`
	HTTPChecks []check `toml:"http_checks"`
	TCPChecks  []check `toml:"tcp_checks"`
}

type check struct {
	Interval duration          `toml:"interval"`
	Timeout  duration          `toml:"timeout"`
	Method   string            `toml:"method"`
	Path     string            `toml:"path"`
	Headers  map[string]string `toml:"headers"`
	// GracePeriod is accepted and not needed: a check does no harm before it
	// first passes.
	GracePeriod scalar `toml:"grace_period"`
}

// servicesFor returns a group's services. Of two that name a port, the first has it.
func (f *file) servicesFor(group string) (services []machine.Service, err error) {
	taken := map[int]bool{}
	if s := f.HTTPService; s != nil && f.covers(s.Processes, group) {
		plain, secure := s.port(machine.PortHTTP, "http"), s.port(machine.PortHTTPS, "tls", "http")
		plain.TLSOptions, secure.ForceHTTPS = machine.TLSOptions{}, false
		services = append(services, s.service("tcp", []machine.Port{plain, secure}, convertChecks("http", s.Checks)))
		taken[plain.Port], taken[secure.Port] = true, true
	}
	for _, s := range f.Services {
		if !f.covers(s.Processes, group) || reflect.ValueOf(s).IsZero() {
			continue
		}
		if len(s.Ports) == 0 {
			return nil, fmt.Errorf("the service on internal_port %d has no [[services.ports]], so nothing could reach it", cmp.Or(s.InternalPort, 8080))
		}
		var ports []machine.Port
		for _, p := range s.Ports {
			if taken[p.Port] {
				f.warn("port %d is in two services, and the first has it", p.Port)
			} else {
				ports, taken[p.Port] = append(ports, p.port(p.Port, p.Handlers...)), true
			}
		}
		if len(ports) > 0 {
			services = append(services, s.service(cmp.Or(s.Protocol, "tcp"), ports, append(convertChecks("http", s.HTTPChecks), convertChecks("tcp", s.TCPChecks)...)))
		}
	}
	for _, s := range services {
		if first := services[0]; s.Autostop != first.Autostop || s.Autostarts() != first.Autostarts() ||
			s.MinMachinesRunning != first.MinMachinesRunning || s.Concurrency != first.Concurrency {
			f.warn("a machine sleeps, wakes and is limited as a whole, by its first service: the one on internal_port %d has other settings, which are ignored", s.InternalPort)
		}
	}
	return services, nil
}

func (k *portKeys) port(number int, handlers ...string) machine.Port {
	return machine.Port{
		Port: number, Handlers: handlers, ForceHTTPS: k.ForceHTTPS,
		HTTPOptions: machine.HTTPOptions(k.HTTPOptions), TLSOptions: machine.TLSOptions(k.TLSOptions),
	}
}

func (k *serviceKeys) service(protocol string, ports []machine.Port, checks []machine.Check) machine.Service {
	return machine.Service{
		Protocol: protocol, InternalPort: cmp.Or(k.InternalPort, 8080), Ports: ports, Checks: checks,
		Autostop: k.AutoStop.Autostop, Autostart: k.AutoStart, MinMachinesRunning: k.MinMachinesRunning, Concurrency: machine.Concurrency(k.Concurrency),
	}
}

func convertChecks(kind string, checks []check) (converted []machine.Check) {
	for _, c := range checks {
		one := machine.Check{Type: kind, Interval: c.Interval.value, Timeout: c.Timeout.value, Method: c.Method, Path: c.Path}
		for _, name := range slices.Sorted(maps.Keys(c.Headers)) {
			one.Headers = append(one.Headers, machine.CheckHeader{Name: name, Values: []string{c.Headers[name]}})
		}
		converted = append(converted, one)
	}
	return converted
}

// checkSamePorts refuses groups that a visitor could tell apart, since any of an app's
// machines with a service may be given any of its visitors.
func checkSamePorts(groups []Group) error {
	var first *Group
	portsOf := func(g *Group) string {
		var ports []string
		for _, s := range g.Config.Services {
			for _, p := range s.Ports {
				ports = append(ports, fmt.Sprint(p.Port, p.Raw(), p.TLS()))
			}
		}
		return strings.Join(slices.Sorted(slices.Values(ports)), " ")
	}
	for i := range groups {
		if g := &groups[i]; g.Config.Service() != nil {
			if first = cmp.Or(first, g); portsOf(first) != portsOf(g) {
				return fmt.Errorf("process groups %q and %q have services on different ports, which is not supported: make them two apps", first.Name, g.Name)
			}
		}
	}
	return nil
}
