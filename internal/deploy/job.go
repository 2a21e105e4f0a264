package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"rouse/internal/api"
	"rouse/internal/appconfig"
	"rouse/internal/client"
	"rouse/internal/machine"
	"rouse/internal/plaintext"
)

const (
	releaseCommandName    = "release-command"
	releaseCommandTimeout = 5 * time.Minute
	// lastLinesWait bounds the wait for output that is behind the news of the exit.
	lastLinesWait = 5 * time.Second
	allLines      = 10_000
)

// runJob runs a machine once, passes its output on, and destroys it. If the client is
// killed, the job runs to its end, and its host destroys it.
func (c *change) runJob(ctx context.Context, req api.MachineRequest, output func(machine.LogLine)) (exit *machine.Exit, err error) {
	req.Config.AutoDestroy, req.Config.Restart = true, machine.Restart{Policy: machine.RestartNo}
	job, err := c.place(ctx, req)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, c.destroy(context.WithoutCancel(ctx), job)) }()

	following, stop := context.WithCancel(context.WithoutCancel(ctx))
	followed := make(chan struct{})
	defer func() { stop(); <-followed }()
	go func() {
		defer close(followed)
		// The exit code is what matters, and comes another way.
		_ = c.Client.Logs(following, c.app, client.LogQuery{Machine: job.ID, Lines: allLines, Follow: true}, func(line machine.LogLine) {
			if line.Stream != machine.StreamRouse || line.Machine == "" {
				output(line)
			} else if machine.EndsRun(line.Text) {
				stop()
			}
		})
	}()
	if exit, err = c.awaitExit(ctx, job); err == nil {
		select {
		case <-followed:
		case <-time.After(lastLinesWait):
		}
	}
	return exit, err
}

func (c *change) awaitExit(ctx context.Context, job api.Machine) (*machine.Exit, error) {
	for {
		err := c.Client.Wait(ctx, c.app, job.ID, machine.Stopped)
		if err == nil {
			job, err = c.Client.Machine(ctx, c.app, job.ID)
		}
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case client.HasStatus(err, http.StatusRequestTimeout):
		case err != nil:
			return nil, err
		case job.LastExit == nil:
			return nil, fmt.Errorf("machine %s is %s, and how it ended is not known", job.ID, job.State)
		default:
			return job.LastExit, nil
		}
	}
}

// runReleaseCommand first lets that of a killed deploy finish: it may be half way
// through a migration.
func (c *change) runReleaseCommand(ctx context.Context, app *appconfig.App, image string, existing []api.Machine) error {
	if len(app.Command.Config.Init.Cmd) == 0 {
		return nil
	}
	timeout := cmp.Or(app.Command.Timeout.Std(), releaseCommandTimeout)
	late := fmt.Errorf("it did not end within %s: raise release_command_timeout", timeout)
	bounded, cancel := context.WithTimeoutCause(ctx, timeout, late)
	defer cancel()

	var exit *machine.Exit
	err := c.outwait(bounded, existing)
	if err == nil {
		c.say("Running the release command")
		req := request(c.running(image, app.Command.Config))
		req.Name, req.Region = releaseCommandName, app.Region
		exit, err = c.runJob(bounded, req, func(line machine.LogLine) { c.say("  | %s", plaintext.Escape(line.Text)) })
	}
	switch {
	case ctx.Err() != nil:
		return ErrInterrupted
	case err != nil:
		return fmt.Errorf("the release command failed, and no machine was changed: %w", err)
	case exit.Code != 0 || exit.RequestedStop:
		return fmt.Errorf("the release command %s, and no machine was changed", exit)
	}
	return nil
}

func (c *change) outwait(ctx context.Context, existing []api.Machine) error {
	i := slices.IndexFunc(existing, func(m api.Machine) bool { return m.Name == releaseCommandName && m.Config.AutoDestroy })
	if i < 0 {
		return nil
	}
	earlier := existing[i]
	if earlier.HostStatus != api.HostOK {
		return fmt.Errorf("an earlier one may still run on %s, which cannot be reached: wait for it, or run `rouse hosts remove %[1]s`", earlier.Host)
	}
	c.say("Waiting for the release command of an earlier deploy, on machine %s", earlier.ID)
	if err := c.lease(ctx, earlier); err != nil {
		return err
	} else if _, err := c.awaitExit(ctx, earlier); err != nil && !isGone(err) {
		return err
	}
	return c.destroy(ctx, earlier)
}
