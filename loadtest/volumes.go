package loadtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"rouse/internal/model/machine"
	"rouse/loadtest/internal/harness"
	"rouse/loadtest/internal/volumebench"
)

// volumesScenario measures what a mirror, a snapshot and a move cost. Package volumebench has the courses.
var volumesScenario = Scenario{
	Name:    "volumes",
	Summary: "Time commits, failovers, snapshots and moves on volumes, mirrored beside plain",
	Defaults: Options{
		Rounds:    7,
		Megabytes: 256,
		Gigabytes: 10,
		RoundTrip: 20 * time.Millisecond,
		Courses:   volumebench.Courses(),
	},
	AnyDriver:      true,
	run:            runVolumes,
	check:          checkVolumes,
	needsNamespace: always,
}

func checkVolumes(o Options) error {
	const maxMegabytes = 700
	for _, course := range o.Courses {
		if !slices.Contains(volumebench.Courses(), course) {
			return fmt.Errorf("--courses has %q: use some of %s", course, strings.Join(volumebench.Courses(), ", "))
		}
	}
	if o.Driver == string(machine.Process) {
		return errors.New("a plain process has no volume: use --driver container, firecracker or qemu")
	}
	if o.Megabytes > maxMegabytes {
		return fmt.Errorf("--megabytes is %d: a volume of 1 GB has room for %d", o.Megabytes, maxMegabytes)
	}
	return nil
}

func runVolumes(ctx context.Context, h *harness.Harness, o Options) error {
	h.Driver = cmp.Or(h.Driver, string(machine.Container))
	h.Summarizef("%d rounds under the %s driver, on two hosts and a witness that share this server's disk", o.Rounds, h.Driver)
	return volumebench.Run(ctx, h, volumebench.Options{
		Courses: o.Courses, Rounds: o.Rounds, Megabytes: o.Megabytes, Gigabytes: o.Gigabytes, RoundTrip: o.RoundTrip,
	})
}
