package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"rouse/internal/base/plaintext"
	"rouse/internal/client"
	"rouse/internal/client/appconfig"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

const (
	releaseCommandName    = "release-command"
	releaseCommandTimeout = 5 * time.Minute
	// lastLinesWait bounds a pause in output that is behind the news of the exit.
	lastLinesWait = 5 * time.Second
	allLines      = 10_000
)

var errOutputCut = errors.New("part of the machine's output was lost: have a job write large results somewhere itself")

// runJob runs a machine once, passes its output on, and destroys it. If the client is
// killed, the job runs to its end, and its host destroys it. So does the release command
// after an interrupt, since it may be half way through a migration.
func (c *change) runJob(ctx context.Context, req api.MachineRequest, output func(machine.LogLine)) (*machine.Exit, error) {
	req.Config.AutoDestroy = true
	req.Config.Restart = machine.Restart{Policy: machine.RestartNo}
	job, err := c.place(ctx, req)
	if err != nil {
		return nil, err
	}
	following, stop := context.WithCancel(ctx)
	defer stop()
	var passed atomic.Int64 // odd while a line is being passed on
	whole := make(chan bool, 1)
	go func() {
		whole <- c.followRun(following, job, func(line machine.LogLine) {
			defer passed.Add(1)
			passed.Add(1)
			output(line)
		})
	}()
	exit, err := c.awaitExit(ctx, job)
	for before := int64(-1); err == nil && len(whole) == 0 && (passed.Load() != before || before%2 == 1); {
		before = passed.Load()
		select {
		case got := <-whole:
			whole <- got
		case <-time.After(lastLinesWait):
		}
	}
	stop()
	if !<-whole && err == nil {
		err = errOutputCut
	}
	if errors.Is(ctx.Err(), context.Canceled) && req.Name == releaseCommandName {
		c.say("The release command runs on, on machine %s: the next deploy waits for it", job.ID)
		return exit, err
	}
	return exit, errors.Join(err, c.destroy(context.WithoutCancel(ctx), job))
}

// followRun reports whether it saw a machine's output from its start to its exit.
func (c *change) followRun(ctx context.Context, job api.Machine, output func(machine.LogLine)) (whole bool) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var began bool
	_ = c.Client.Logs(ctx, c.app, client.LogQuery{Machine: job.ID, Lines: allLines, Follow: true}, func(line machine.LogLine) {
		if line.Stream != machine.StreamRouse || line.Machine == "" {
			output(line)
		} else if began = began || machine.BeginsRun(line.Text); machine.EndsRun(line.Text) {
			whole = began
			stop()
		}
	})
	return whole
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
	timeout := cmp.Or(app.Command.Timeout.Std(), releaseCommandTimeout)
	bounded := func() (context.Context, context.CancelFunc) {
		return context.WithTimeoutCause(ctx, timeout, fmt.Errorf("it did not end within %s: raise release_command_timeout", timeout))
	}
	earlier, cancel := bounded()
	defer cancel()
	exit := &machine.Exit{}
	err := c.outwait(earlier, existing)
	if err == nil && len(app.Command.Config.Init.Cmd) > 0 {
		own, cancel := bounded()
		defer cancel()
		c.say("Running the release command")
		req := request(c.running(image, app.Command.Config))
		req.Name = releaseCommandName
		req.Region = app.Region
		exit, err = c.runJob(own, req, func(line machine.LogLine) { c.say("  | %s", plaintext.Escape(line.Text)) })
	}
	switch {
	case ctx.Err() != nil:
		return ErrInterrupted
	case err != nil && !errors.Is(err, errOutputCut):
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
