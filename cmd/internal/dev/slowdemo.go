package dev

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"rouse/internal/base/plaintext"
	"rouse/internal/client/appconfig"
	"rouse/internal/client/deploy"
	"rouse/internal/lab/example"
	"rouse/internal/lab/visitor"
)

const (
	slowAppName = "slow"
	slowBoot    = 2 * time.Second
)

// playSlowApp shows that nobody waits for an app that is slow to boot, and then destroys that app.
func (s *devCluster) playSlowApp(ctx context.Context) error {
	home := s.opts.Regions[0]
	second := s.opts.Regions[1]
	fmt.Fprintf(s.opts.Out, "\nA second app takes %s to boot. It is deployed in %s, and falls asleep.\n", slowBoot, home)
	if err := s.deploySlowApp(ctx); err != nil {
		return err
	}
	const suspended = "SELECT count(*) = %d FROM machines WHERE app = '" + slowAppName + "' AND state = 'suspended'"
	for machines, story := range []string{
		fmt.Sprintf("Its first visitor in %s does not wait for a boot there. The machine in %s answers, while one is placed:", second, home),
		fmt.Sprintf("The next visitor finds that one asleep in %s:", second),
	} {
		if err := s.awaitView(ctx, 1, fmt.Sprintf(suspended, machines+1)); err != nil {
			return err
		}
		fmt.Fprintf(s.opts.Out, "\n%s\n", story)
		answer, err := s.visit(ctx, slowAppName, 1)
		if err != nil {
			return err
		}
		if region := s.opts.Regions[machines]; !strings.Contains(answer.Body, " in "+region+".") {
			return fmt.Errorf("the response should have come from %s", region)
		}
	}
	if err := s.visitDuringDeploy(ctx); err != nil {
		return err
	}
	return s.client.DeleteApp(ctx, slowAppName)
}

func (s *devCluster) deploySlowApp(ctx context.Context) error {
	dir := filepath.Join(s.dir, slowAppName)
	settings := fmt.Sprintf("auto_stop_machines = 'suspend'\n[env]\n%s = '%s'\n[wake]\nidle = '500ms'\nregions = [%q, %q]",
		example.BootDelay, slowBoot, s.opts.Regions[0], s.opts.Regions[1])
	if err := errors.Join(os.RemoveAll(dir), example.WriteApp(dir, slowAppName, settings)); err != nil {
		return err
	}
	app, err := appconfig.Load(filepath.Join(dir, appconfig.FileNames[0]), appconfig.Overrides{Region: s.opts.Regions[0]})
	if err != nil {
		return err
	}
	_, err = (&deploy.Deploy{Options: deploy.Options{Client: s.client, Progress: io.Discard}, App: app, Dir: dir}).Run(ctx)
	return err
}

func (s *devCluster) visitDuringDeploy(ctx context.Context) error {
	fmt.Fprintln(s.opts.Out, "\nIt is deployed again while visitors come. A copy of the new version covers for its machine:")
	deployed := make(chan error, 1)
	go func() { deployed <- s.deploySlowApp(ctx) }()
	var longest time.Duration
	for visits := 1; ; visits++ {
		answer, err := visitor.Get(ctx, s.edge(0).HTTPAddr(), slowAppName+".localhost", "/")
		if err != nil {
			return errors.Join(err, <-deployed)
		}
		longest = max(longest, answer.Took)
		select {
		case err := <-deployed:
			fmt.Fprintf(s.opts.Out, "  %d times 200 OK, and the slowest in %s\n", visits, plaintext.Milliseconds(longest))
			return err
		case <-time.After(50 * time.Millisecond):
		}
	}
}
