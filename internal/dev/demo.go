package dev

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"rouse/internal/machine"
	"rouse/internal/visitor"
)

// Demo lets the example fall asleep in both ways, and wakes it with a real
// request each time. It fails if a response does not show the wake.
func Demo(ctx context.Context, opts Options) (err error) {
	s, err := open(ctx, opts, 500*time.Millisecond, 2*time.Second)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.close(ctx)) }()
	machines, err := s.client.Machines(ctx, appName)
	if err != nil {
		return err
	}
	fmt.Fprintf(opts.Out, "Deployed the example app at %s\n", s.node.AppURL(appName))
	for _, scene := range []struct {
		state machine.State
		story string
	}{
		{machine.Suspended, "With no traffic, its machine is suspended. A request thaws it:"},
		{machine.Suspended, "It sleeps again, and keeps its memory:"},
		{machine.Stopped, "Left longer, it is stopped and has no process. A request boots it:"},
	} {
		if err := s.client.Wait(ctx, appName, machines[0].ID, scene.state); err != nil {
			return err
		}
		fmt.Fprintf(opts.Out, "\n%s\n", scene.story)
		if err := s.visit(ctx, opts.Out, scene.state); err != nil {
			return err
		}
	}
	return nil
}

func (s *sandbox) visit(ctx context.Context, out io.Writer, asleep machine.State) error {
	answer, err := visitor.Get(ctx, s.node.HTTPAddr(), appName+".localhost", "/")
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "  200 OK in %s  Server-Timing: %s\n  %s", milliseconds(answer.Took), answer.Timing, answer.Body)
	if !strings.HasSuffix(answer.Timing, "desc="+string(asleep)) {
		return fmt.Errorf("the machine was %s, but the response does not say that it woke from that", asleep)
	}
	return nil
}
