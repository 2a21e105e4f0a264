// Package loadtest measures Rouse beside its peers and its floors, in one run.
// It starts nodes of its own on loopback, drives them only as a user could, and
// always ends by itself.
package loadtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"rouse/internal/example"
	"rouse/internal/localnode"
)

// Options sizes a scenario. Every field must be set.
type Options struct {
	// Rounds is how often each contender is measured, in turn with the others, or
	// how many machines are started.
	Rounds int
	// Duration is that of a round of Warm, or of a Storm.
	Duration time.Duration
	// Connections is the number of clients at once.
	Connections int
	// Nodes is the size of the cluster in Gossip and Placement, and RoundTrip the
	// distance in Regions.
	Nodes     int
	RoundTrip time.Duration
	// LossPercent is the share of packets that Storm drops.
	LossPercent int
	// Driver is what Driver measures, and NodeFlags are more flags for its node.
	Driver    string
	NodeFlags []string
	// Progress gets a line now and then.
	Progress io.Writer
}

// Report is a scenario's result. It also marshals as JSON.
type Report interface {
	WriteText(w io.Writer)
}

const (
	appName = "bench"
	appHost = appName + ".localhost"
)

// bench is a scratch directory with a node in it that runs the example app.
type bench struct {
	// flags are the node's. With image, the app is one, whose files are also in dir/rootfs.
	flags []string
	image bool

	dir     string
	node    *localnode.Node
	machine string
}

// withBench calls run on a new bench, whose node is started through launch, and
// removes all of it afterwards.
func withBench(ctx context.Context, launch func(start func() error) error, run func(*bench) error) error {
	return new(bench).with(ctx, launch, run)
}

func (b *bench) with(ctx context.Context, launch func(start func() error) error, run func(*bench) error) (err error) {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if b.dir, err = os.MkdirTemp("", "rouse-loadtest-*"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.dir)) }()
	b.node = &localnode.Node{Command: []string{self}, Dir: b.dir, Flags: b.flags}
	if err := launch(b.node.Start); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.node.Close()) }()
	if err := b.deploy(ctx); err != nil {
		return err
	}
	return run(b)
}

func (b *bench) deploy(ctx context.Context) error {
	app := filepath.Join(b.dir, "app")
	// Auto-stop is off: scenarios choose when it sleeps, and nginx bypasses the gate.
	if err := example.WriteApp(app, appName, ""); err != nil {
		return err
	}
	var flags []string
	if b.image {
		layout := filepath.Join(b.dir, "image")
		if err := example.WriteImage(filepath.Join(b.dir, "rootfs"), layout); err != nil {
			return err
		}
		flags = []string{"--image", "oci:" + layout}
	}
	if err := b.node.Deploy(ctx, app, flags...); err != nil {
		return err
	}
	machines, err := b.node.Client.Machines(ctx, appName)
	if err != nil {
		return err
	}
	b.machine = machines[0].ID
	return nil
}

func (o Options) validate() error {
	if o.Rounds < 1 || o.Rounds > 100_000 || o.Connections < 1 || o.Connections > 4096 || o.Duration <= 0 || o.Duration > time.Hour {
		return fmt.Errorf("a run has 1 to 100000 rounds, 1 to 4096 connections and up to 1h a round, not %d, %d and %s",
			o.Rounds, o.Connections, o.Duration)
	}
	if o.Nodes < 2 || o.Nodes > 200 || o.RoundTrip < 0 || o.RoundTrip > time.Second {
		return fmt.Errorf("a cluster has 2 to 200 nodes and a round trip of up to 1s, not %d and %s", o.Nodes, o.RoundTrip)
	}
	return nil
}

func milliseconds(microseconds int64) float64 { return float64(microseconds) / 1000 }
