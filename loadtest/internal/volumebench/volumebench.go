// Package volumebench is the courses of the load test for volumes. Each deploys ledgers of its own, and
// measures them in turn, so that a change in the server's speed affects both sides of a ratio alike.
package volumebench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"rouse/internal/lab/ledger"
	"rouse/internal/model/machine"
	"rouse/loadtest/internal/harness"
)

// Options sizes a run. Megabytes is for a file, Gigabytes for the large volume, and RoundTrip for the course wake.
type Options struct {
	Courses                      []string
	Rounds, Megabytes, Gigabytes int
	RoundTrip                    time.Duration
}

type bench struct {
	*harness.Harness
	Options
	engines []ledger.Engine
	// deployed has the ledgers of the course under way.
	deployed []harness.Ledger
}

var courses = []struct {
	name string
	run  func(*bench, context.Context) error
}{
	{"commits", (*bench).timeCommits},
	{"throughput", (*bench).timeFiles},
	{"failover", (*bench).timeFailovers},
	{"copies", (*bench).timeSnapshotsAndMoves},
	{"wake", (*bench).timeWakes}, // last, since it replaces the cluster
}

// Courses returns the name of each course.
func Courses() (names []string) {
	for _, course := range courses {
		names = append(names, course.name)
	}
	return names
}

// Run adds the courses' figures to the harness's report.
func Run(ctx context.Context, h *harness.Harness, o Options) (err error) {
	b := &bench{Harness: h, Options: o}
	if b.engines, err = h.AddPostgres(); err != nil {
		return err
	}
	if err := h.StartCluster(ctx, 2); err != nil {
		return err
	}
	for _, course := range courses {
		if !slices.Contains(o.Courses, course.name) {
			continue
		}
		h.Progressf("course %s", course.name)
		err := course.run(b, ctx)
		for _, l := range b.deployed {
			err = errors.Join(err, h.Client.DeleteApp(ctx, l.Name))
		}
		b.deployed = nil
		if err != nil {
			return fmt.Errorf("course %s: %w", course.name, err)
		}
	}
	return nil
}

// deploy returns a ledger for each mount.
func (b *bench) deploy(ctx context.Context, engine ledger.Engine, mounts ...machine.Mount) ([]harness.Ledger, error) {
	for _, mount := range mounts {
		l, err := b.DeployLedger(ctx, engine, mount)
		if err != nil {
			return nil, err
		}
		b.deployed = append(b.deployed, l)
	}
	return b.deployed[len(b.deployed)-len(mounts):], nil
}

var (
	plain    = machine.Mount{}
	mirrored = machine.Mount{Copies: 2}
)

// inTurn measures each ledger once in each round, and returns the milliseconds by ledger and round.
func inTurn(rounds int, ledgers []harness.Ledger, measure func(harness.Ledger) (time.Duration, error)) ([][]float64, error) {
	millis := make([][]float64, len(ledgers))
	for range rounds {
		for i, l := range ledgers {
			took, err := measure(l)
			if err != nil {
				return nil, err
			}
			millis[i] = append(millis[i], took.Seconds()*1000)
		}
	}
	return millis, nil
}

func ratios(above, below []float64) (each []float64) {
	for i := range above {
		each = append(each, above[i]/below[i])
	}
	return each
}
