// Package dev runs a throwaway cluster with the example app, in this process:
// three regions of two hosts, with simulated distance between them. Its machines end when
// the process does.
package dev

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"text/tabwriter"
	"time"

	"rouse/cmd/internal/dashboard"
	"rouse/internal/client"
	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
)

const appName = "hello"

// Options configures the cluster.
type Options struct {
	// HTTP is the first region's address for visitors. The others take the next ports.
	HTTP, API string
	Regions   []string
	// Out gets what happens, and Log the nodes' warnings.
	Out, Log io.Writer

	logLevel slog.Level
}

// Run serves until ctx ends. It calls publish once other commands may connect to the cluster,
// and the function that publish returns when they no longer can.
func Run(ctx context.Context, opts Options, publish func(api, token string) (withdraw func(), err error)) (err error) {
	const idle, stopAfter = 3 * time.Second, 30 * time.Second
	opts.logLevel = slog.LevelWarn
	s, err := open(ctx, opts, exampleSettings(idle, stopAfter, opts.Regions))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.close(ctx)) }()

	first := s.edge(0)
	others := "`rouse status`, `rouse hosts`, `rouse why hello` and `rouse deploy DIR` find this cluster."
	if withdraw, err := publish(first.APIURL(), first.Token); err == nil {
		defer withdraw()
	} else {
		others = fmt.Sprintf("For other commands, set ROUSE_API=%s ROUSE_TOKEN=%s (%v).", first.APIURL(), first.Token, err)
	}
	link, err := s.dashboardLink(ctx)
	if err != nil {
		return err
	}
	s.describeRegions()
	fmt.Fprintf(opts.Out, "\nDashboard: %s\n", link)
	fmt.Fprintf(opts.Out, "\nThe example app is in %s, and a request places it in its own region.\n"+
		"It is suspended after %s without a request, and stopped %s later.\n"+
		"%s\nCtrl-C stops and removes everything.\n\n", opts.Regions[0], idle, stopAfter, others)
	for {
		select {
		case line := <-s.events:
			fmt.Fprintln(opts.Out, line)
		case <-ctx.Done():
			return nil
		}
	}
}

func (s *devCluster) dashboardLink(ctx context.Context) (string, error) {
	c := client.New(s.edge(0).APIURL(), s.edge(0).Token)
	defer c.Close()
	token, err := c.CreateToken(ctx, api.TokenRequest{Name: "dashboard", Scope: cluster.ScopeRead})
	return dashboard.Link(c.URL(), token.Secret), err
}

func exampleSettings(idle, stopAfter time.Duration, regions []string) string {
	settings := fmt.Sprintf("idle = %q\nstop_after = %q\nregions = [", idle, stopAfter)
	for _, region := range regions {
		settings += fmt.Sprintf("%q, ", region)
	}
	return settings + "]"
}

func (s *devCluster) describeRegions() {
	table := tabwriter.NewWriter(s.opts.Out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "REGION\tHOSTS\tROUND TRIP TO %s\tVISIT FROM THERE\n", strings.ToUpper(s.opts.Regions[0]))
	for i, region := range s.opts.Regions {
		fmt.Fprintf(table, "%s\t%d\t%d ms\t%s\n", region, hostsPerRegion, roundTrips[0][i].Milliseconds(), s.edge(i).AppURL(appName))
	}
	_ = table.Flush()
}
