package dev

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"rouse/internal/machine"
	"rouse/internal/visitor"
	"rouse/wakeup"
)

// scene is a request, once so many machines have reached a state.
type scene struct {
	story    string
	machines int
	state    machine.State
	// from and servedIn are regions, by their position.
	from, servedIn int
	// wake is what the response has to say that it waited for.
	wake string
}

// Demo lets the example fall asleep in both ways, and wakes and places it with
// real requests. It fails if a response does not show what the story says.
func Demo(ctx context.Context, opts Options) (err error) {
	allowed := opts.Regions[:min(len(opts.Regions), 2)]
	s, err := open(ctx, opts, exampleSettings(500*time.Millisecond, 2*time.Second, allowed))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.close(ctx)) }()
	s.describeRegions()
	home, second, third := opts.Regions[0], opts.Regions[1], opts.Regions[2]
	fmt.Fprintf(opts.Out, "\nThe example app is deployed in %s, and may also run in %s.\n", home, second)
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
	return nil
}

func (s *sandbox) play(ctx context.Context, scene scene) error {
	asleep := fmt.Sprintf("SELECT count(*) = %d FROM machines WHERE state = '%s'", scene.machines, scene.state)
	if err := s.awaitView(ctx, scene.from, asleep); err != nil {
		return err
	}
	fmt.Fprintf(s.opts.Out, "\n%s\n", scene.story)
	answer, err := visitor.Get(ctx, s.edge(scene.from).HTTPAddr(), appName+".localhost", "/")
	if err != nil {
		return err
	}
	fmt.Fprintf(s.opts.Out, "  200 OK in %s  Server-Timing: %s\n  %s", milliseconds(answer.Took), answer.Timing, answer.Body)
	if region := s.opts.Regions[scene.servedIn]; !strings.HasSuffix(answer.Timing, "desc="+scene.wake) || !strings.Contains(answer.Body, " in "+region+".") {
		return fmt.Errorf("the response should have come from %s, with desc=%s", region, scene.wake)
	}
	return nil
}
