package dev

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"rouse/cmd/internal/node"
	"rouse/internal/base/tasks"
	"rouse/internal/client"
	"rouse/internal/client/appconfig"
	"rouse/internal/client/deploy"
	"rouse/internal/lab/example"
	"rouse/internal/lab/wan"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
)

const (
	hostsPerRegion = 2
	formTimeout    = 30 * time.Second
	closeTimeout   = 20 * time.Second
)

// DefaultRegions stand for Amsterdam, Virginia and Sydney.
var DefaultRegions = []string{"ams", "iad", "syd"}

// roundTrips is the simulated distance between the regions, by their position.
var roundTrips = [3][3]time.Duration{
	{0, 80 * time.Millisecond, 250 * time.Millisecond},
	{80 * time.Millisecond, 0, 200 * time.Millisecond},
	{250 * time.Millisecond, 200 * time.Millisecond, 0},
}

// devCluster is a running cluster with the example deployed.
type devCluster struct {
	opts    Options
	dir     string
	network *wan.Network
	// members has each region's hosts in turn. The first of each is also its edge.
	members []*member
	client  *client.Client
	// events has a line for each sleep and wake. Lines that do not fit are dropped.
	events chan string
	// visitedAt is when the demo last sent a request.
	visitedAt time.Time
}

type member struct {
	config node.Config
	site   *wan.Site
	node   *node.Node
}

func (s *devCluster) edge(region int) *node.Node { return s.members[region*hostsPerRegion].node }

// open deploys the example with settings for its [wake] table.
func open(ctx context.Context, opts Options, settings string) (s *devCluster, err error) {
	if len(slices.Compact(slices.Sorted(slices.Values(opts.Regions)))) != len(roundTrips) || len(opts.Regions) != len(roundTrips) {
		return nil, fmt.Errorf("--regions is %q: name three different regions, such as ams,iad,syd", opts.Regions)
	}
	s = &devCluster{opts: opts, events: make(chan string, 256)}
	if s.dir, err = os.MkdirTemp("", "rouse-dev-*"); err != nil {
		return nil, err
	}
	s.network = wan.New()
	if err = s.plan(); err == nil {
		err = s.start(ctx)
	}
	if err == nil {
		err = s.deployExample(ctx, settings)
	}
	if err != nil {
		return nil, errors.Join(err, s.close(ctx))
	}
	return s, nil
}

func (s *devCluster) plan() error {
	key := peer.NewKey()
	logger := slog.New(slog.NewTextHandler(s.opts.Log, &slog.HandlerOptions{Level: s.opts.logLevel}))
	for i := range len(s.opts.Regions) * hostsPerRegion {
		site, err := s.network.Add()
		if err != nil {
			return err
		}
		region := i / hostsPerRegion
		c := node.DefaultConfig()
		c.Region = s.opts.Regions[region]
		c.Name = fmt.Sprint(s.opts.Regions[region], "-", i%hostsPerRegion+1)
		c.Dir = filepath.Join(s.dir, strconv.Itoa(i))
		c.DieWithNode = true
		c.Logger = logger.With("node", c.Name)
		c.Bind = site.Bind
		c.Advertise = site.Advertise
		c.Key = key
		c.HTTP = nthAddr(s.opts.HTTP, region)
		c.API = s.opts.API
		c.OnWake = s.reportWakes(c.Name)
		c.OnChange = s.reportChange
		if i%hostsPerRegion > 0 {
			c.Roles = []string{node.RoleHost}
		}
		if i == 0 { // on one address, only one edge can have a port
			c.TCPPorts = machine.PortRanges{{1024, 65535}}
		} else {
			c.API = "127.0.0.1:0"
			c.Join = []netip.AddrPort{s.members[0].site.Advertise}
		}
		for j, other := range s.members {
			s.network.SetRoundTrip(site, other.site, roundTrips[region][j/hostsPerRegion])
		}
		s.members = append(s.members, &member{config: c, site: site})
	}
	return nil
}

// nthAddr returns the address n ports on, or addr if its port is any free one.
func nthAddr(addr string, n int) string {
	host, text, _ := net.SplitHostPort(addr)
	if port, err := strconv.Atoi(text); err == nil && port != 0 {
		return net.JoinHostPort(host, strconv.Itoa(port+n))
	}
	return addr
}

// start returns once every edge knows its distance to every host.
func (s *devCluster) start(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, formTimeout)
	defer cancel()
	start := func(m *member) (err error) {
		m.node, err = node.Start(ctx, m.config)
		return err
	}
	if err := start(s.members[0]); err != nil {
		return err
	}
	s.client = client.New(s.edge(0).APIURL(), s.edge(0).Token)
	if err := errors.Join(tasks.Each(s.members[1:], start)...); err != nil {
		return err
	}
	return errors.Join(tasks.Each(s.members, func(m *member) error {
		c := client.New(m.node.APIURL(), s.edge(0).Token)
		defer c.Close()
		return c.AwaitHosts(ctx, len(s.members))
	})...)
}

func (s *devCluster) deployExample(ctx context.Context, settings string) error {
	dir := filepath.Join(s.dir, appName)
	if err := example.WriteApp(dir, appName, "auto_stop_machines = \"suspend\"\n[wake]\n"+settings); err != nil {
		return err
	}
	app, err := appconfig.Load(filepath.Join(dir, appconfig.FileNames[0]), appconfig.Overrides{Region: s.opts.Regions[0]})
	if err != nil {
		return err
	}
	// The host that receives the upload gets the machine. That host is not the edge, so the demo can lose it.
	host := client.New(s.members[1].node.APIURL(), s.edge(0).Token)
	defer host.Close()
	_, err = (&deploy.Deploy{Options: deploy.Options{Client: host, Progress: io.Discard}, App: app, Dir: dir}).Run(ctx)
	for region := 0; region < len(s.opts.Regions) && err == nil; region++ {
		err = s.awaitView(ctx, region, "SELECT count(*) = 2 FROM machines")
	}
	return err
}

// awaitView waits until a query is true of the view at a region's edge.
func (s *devCluster) awaitView(ctx context.Context, region int, query string) error {
	ctx, cancel := context.WithTimeout(ctx, formTimeout)
	defer cancel()
	edge := client.New(s.edge(region).APIURL(), s.edge(0).Token)
	defer edge.Close()
	for ; ; time.Sleep(20 * time.Millisecond) {
		if table, err := edge.Query(ctx, query); err != nil || string(table.Rows[0][0]) == "1" {
			return err
		}
	}
}

// connect heals all of a member's links, or with false cuts them.
func (s *devCluster) connect(m *member, connected bool) {
	for _, other := range s.members {
		if connected {
			s.network.Heal(m.site, other.site)
		} else {
			s.network.Cut(m.site, other.site)
		}
	}
}

// close destroys the apps first, so that machines exit cleanly and are not killed with their node.
func (s *devCluster) close(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	if s.client != nil {
		var apps []api.App
		apps, err = s.client.Apps(ctx)
		err = errors.Join(append(tasks.Each(apps, func(app api.App) error { return s.client.DeleteApp(ctx, app.Name) }), err)...)
		s.client.Close()
	}
	errs := tasks.Each(s.members, func(m *member) error {
		if m.node == nil {
			return nil
		}
		return m.node.Shutdown(ctx)
	})
	s.network.Close()
	return errors.Join(err, errors.Join(errs...), os.RemoveAll(s.dir))
}
