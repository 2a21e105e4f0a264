package dev

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"rouse/internal/base/plaintext"
	"rouse/internal/lab/visitor"
	"rouse/internal/model/machine"
	"rouse/wakeup"
)

// scene is one step of the demo: a request that is sent once a number of machines are in a state.
type scene struct {
	story    string
	machines int
	state    machine.State
	// from and servedIn are indexes into Options.Regions.
	from, servedIn int
	// wake is the kind of wake that the response's Server-Timing must name.
	wake string
}

// Demo lets the example fall asleep in both ways, and wakes it, places it and fails
// it over with real requests. It fails if a response does not show what the story says.
func Demo(ctx context.Context, opts Options) (err error) {
	allowed := opts.Regions[:min(len(opts.Regions), 2)]
	const patient = "\npatience = '10s'" // so that even on a busy computer each request stays where the story says
	opts.logLevel = slog.LevelError      // the demo loses a host on purpose, which would log warnings
	s, err := open(ctx, opts, exampleSettings(500*time.Millisecond, 2*time.Second, allowed)+patient)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.close(ctx)) }()
	s.describeRegions()
	home := opts.Regions[0]
	second := opts.Regions[1]
	third := opts.Regions[2]
	fmt.Fprintf(opts.Out, "\nThe example app is deployed in %s, with a standby, and may also run in %s.\n", home, second)
	for _, scene := range []scene{
		{"With no traffic, its machine is suspended. A request thaws it:", 1, machine.Suspended, 0, 0, "suspended"},
		{"It sleeps again, and keeps its memory:", 1, machine.Suspended, 0, 0, "suspended"},
		{"Left longer, it is stopped and has no process. A request boots it:", 1, machine.Stopped, 0, 0, "stopped"},
		{fmt.Sprintf("A request arrives in %s, which has no machine. It is held while one is placed there:", second),
			1, machine.Stopped, 1, 1, wakeup.FromPlaced},
		{fmt.Sprintf("The app may not run in %s, so a request there wakes the nearest sleeper, %d ms away:", third, roundTrips[2][1].Milliseconds()),
			2, machine.Stopped, 2, 1, "stopped"},
	} {
		if err := s.play(ctx, scene); err != nil {
			return err
		}
	}
	if err := s.playSlowApp(ctx); err != nil {
		return err
	}
	return s.loseHost(ctx)
}

// loseHost cuts off the first machine's host, checks that the standby serves, and reconnects the host.
func (s *devCluster) loseHost(ctx context.Context) error {
	// A machine that ran in another region would take the request sooner.
	if err := s.awaitView(ctx, 0, "SELECT count(*) = 2 FROM machines WHERE NOT standby AND state = 'stopped' AND app = '"+appName+"'"); err != nil {
		return err
	}
	machines, err := s.client.Machines(ctx, appName)
	if err != nil {
		return err
	}
	primary := machines[0]
	standby := machines[1]
	lost := s.members[1]
	if primary.Host != lost.config.Name || !standby.Config.IsStandby() {
		return fmt.Errorf("the example should be on %s, with a standby", lost.config.Name)
	}
	fmt.Fprintf(s.opts.Out, "\nHost %s, which has the first app's machine %s, goes dead without a word. The standby on %s serves the next request:\n",
		primary.Host, primary.ID, standby.Host)
	s.connect(lost, false)
	answer, err := s.visit(ctx, appName, 0)
	s.connect(lost, true)
	if err == nil && !strings.Contains(answer.Body, standby.ID) {
		err = errors.New("the response should have come from the standby")
	}
	return err
}

func (s *devCluster) visit(ctx context.Context, app string, region int) (visitor.Answer, error) {
	s.visitedAt = time.Now()
	answer, err := visitor.Get(ctx, s.edge(region).HTTPAddr(), app+".localhost", "/")
	if err == nil {
		fmt.Fprintf(s.opts.Out, "  200 OK in %s  Server-Timing: %s\n  %s", plaintext.Milliseconds(answer.Took), answer.Timing, answer.Body)
	}
	return answer, err
}

func (s *devCluster) play(ctx context.Context, scene scene) error {
	if err := s.awaitSleep(ctx, scene.from, scene.machines, scene.state); err != nil {
		return err
	}
	fmt.Fprintf(s.opts.Out, "\n%s\n", scene.story)
	answer, err := s.visit(ctx, appName, scene.from)
	if err != nil {
		return err
	}
	if region := s.opts.Regions[scene.servedIn]; !strings.HasSuffix(answer.Timing, "desc="+scene.wake) || !strings.Contains(answer.Body, " in "+region+".") {
		return fmt.Errorf("the response should have come from %s, with desc=%s", region, scene.wake)
	}
	return nil
}

// awaitSleep waits until a region's edge has heard that the given number of machines have
// entered state since the last request.
func (s *devCluster) awaitSleep(ctx context.Context, region, machines int, state machine.State) error {
	return s.awaitView(ctx, region, fmt.Sprintf("SELECT count(*) = %d AND max(since) > '%s' FROM machines WHERE NOT standby AND state = '%s'",
		machines, s.visitedAt.UTC().Format("2006-01-02T15:04:05.000Z"), state))
}
