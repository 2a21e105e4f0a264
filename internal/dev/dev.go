// Package dev runs a throwaway node with the example app, in this process.
// Nothing of it outlasts the process: its machines are tethered to it.
package dev

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"rouse/internal/appconfig"
	"rouse/internal/client"
	"rouse/internal/deploy"
	"rouse/internal/example"
	"rouse/internal/machine"
	"rouse/internal/node"
	"rouse/wakeup"
)

const (
	appName      = "hello"
	closeTimeout = 20 * time.Second
)

// Options configures the node.
type Options struct {
	HTTP, API, Region string
	// Out gets what happens, and Log the node's warnings.
	Out, Log io.Writer
}

// sandbox is a running node with the example deployed.
type sandbox struct {
	dir    string
	node   *node.Node
	client *client.Client
	// news has a line for each sleep and wake. Lines that do not fit are dropped.
	news chan string
}

// Run serves until ctx ends. It calls publish once other commands may connect,
// and what publish returns when they no longer can.
func Run(ctx context.Context, opts Options, publish func(api, token string) (withdraw func(), err error)) (err error) {
	const idle, stopAfter = 3 * time.Second, 30 * time.Second
	s, err := open(ctx, opts, idle, stopAfter)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.close(ctx)) }()

	others := "`rouse status`, `rouse logs hello -f` and `rouse deploy DIR` find this node."
	if withdraw, err := publish(s.node.APIURL(), s.node.Token); err == nil {
		defer withdraw()
	} else {
		others = fmt.Sprintf("For other commands, set ROUSE_API=%s ROUSE_TOKEN=%s (%v).", s.node.APIURL(), s.node.Token, err)
	}
	fmt.Fprintf(opts.Out, "The example app is at %s\nIt is suspended after %s without a request, and stopped %s later.\n"+
		"%s\nCtrl-C stops and removes everything.\n\n", s.node.AppURL(appName), idle, stopAfter, others)
	for {
		select {
		case line := <-s.news:
			fmt.Fprintln(opts.Out, line)
		case <-ctx.Done():
			return nil
		}
	}
}

func open(ctx context.Context, opts Options, idle, stopAfter time.Duration) (s *sandbox, err error) {
	s = &sandbox{news: make(chan string, 256)}
	if s.dir, err = os.MkdirTemp("", "rouse-dev-*"); err != nil {
		return nil, err
	}
	config := node.DefaultConfig()
	config.Dir, config.Name, config.Tethered = filepath.Join(s.dir, "node"), "dev", true
	config.HTTP, config.API, config.Region = opts.HTTP, opts.API, opts.Region
	config.Logger = slog.New(slog.NewTextHandler(opts.Log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	config.OnWake, config.OnChange = s.tellOfWake, s.tellOfChange
	if s.node, err = node.Start(config); err != nil {
		return nil, errors.Join(err, os.RemoveAll(s.dir))
	}
	s.client = client.New(s.node.APIURL(), s.node.Token)
	if err := s.deployExample(ctx, idle, stopAfter); err != nil {
		return nil, errors.Join(err, s.close(ctx))
	}
	return s, nil
}

func (s *sandbox) deployExample(ctx context.Context, idle, stopAfter time.Duration) error {
	dir := filepath.Join(s.dir, appName)
	settings := fmt.Sprintf("auto_stop_machines = \"suspend\"\n[wake]\nidle = %q\nstop_after = %q", idle, stopAfter)
	if err := example.WriteApp(dir, appName, settings); err != nil {
		return err
	}
	app, err := appconfig.Load(filepath.Join(dir, appconfig.FileNames[0]), appconfig.Overrides{})
	if err != nil {
		return err
	}
	_, err = (&deploy.Deploy{Client: s.client, App: app, Dir: dir, Timeout: deploy.DefaultTimeout, Progress: io.Discard}).Run(ctx)
	return err
}

// close gives machines their chance to exit cleanly before the tether ends them.
func (s *sandbox) close(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	apps, err := s.client.Apps(ctx)
	for _, app := range apps {
		err = errors.Join(err, s.client.DeleteApp(ctx, app.Name))
	}
	s.client.Close()
	return errors.Join(err, s.node.Shutdown(ctx), os.RemoveAll(s.dir))
}

func (s *sandbox) tellOfWake(wake wakeup.Wake) {
	s.tell(wake.App, wake.Machine, fmt.Sprintf("woke from %s in %s", wake.From, milliseconds(wake.Took)))
}

func (s *sandbox) tellOfChange(status machine.Status) {
	switch {
	case status.State == machine.Suspended, status.State == machine.Stopped:
		s.tell(status.App, status.ID, "is asleep ("+string(status.State)+")")
	case status.Failures > 0 && (status.State == machine.Restarting || status.State == machine.Failed):
		s.tell(status.App, status.ID, status.LastExit.String())
	}
}

func (s *sandbox) tell(app, id, what string) {
	select {
	case s.news <- fmt.Sprintf("%s  %s (%s) %s", time.Now().Format(time.TimeOnly), app, id, what):
	default:
	}
}

func milliseconds(d time.Duration) string { return fmt.Sprintf("%.1f ms", d.Seconds()*1000) }
