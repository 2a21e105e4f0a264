//go:build linux

package hostd

import (
	"context"
	"fmt"
	"log/slog"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"rouse/hostd/internal/drivers/fake"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// The host ends at each point of a move, with each outcome that the destination can have given.
// Package nodetest has moves between two nodes.
func TestAMachineRunsAfterACutMoveOnlyIfNoCopyMayHaveTakenOver(t *testing.T) {
	FindProgram(t, "mke2fs")
	open := machine.Departure{Host: "other", Volume: "vol_copy"}
	accepted := machine.Departure{Host: "other", Volume: "vol_copy", Accepted: true}
	for _, c := range []struct {
		point   string
		outcome machine.Departure
		want    machine.State
	}{
		{"after move/signal", accepted, machine.Started},
		{"before move/hand-over", accepted, machine.Started},
		{"after move/hand-over", machine.Departure{}, machine.Started},
		{"after move/launch", machine.Departure{}, machine.Started},
		{"after move/hand-over", open, machine.Stopped},
		{"after move/hand-over", accepted, machine.Destroyed},
		{"before move/remove", accepted, machine.Destroyed},
		{"after move/remove", accepted, machine.Destroyed},
	} {
		t.Run(fmt.Sprint(c.point, " ", c.want), func(t *testing.T) {
			driver := fake.New(nil)
			t.Cleanup(driver.KillAll)
			node := testNode
			node.Drivers = []machine.Driver{machine.Container}
			opts := Options{Dir: t.TempDir(), Node: node, Gate: idleGate{}, FakeDriver: driver, Logger: slog.New(slog.DiscardHandler)}
			var h *Host
			start := func(point string) {
				opts.Metrics = prometheus.NewRegistry()
				opts.fault = func(reached string) error {
					if reached != point {
						return nil
					}
					h.tasks.Cancel()
					return context.Canceled
				}
				var err error
				h, err = Open(opts)
				Check(t, err)
				h.Recover()
			}
			start(c.point)
			v, err := h.CreateVolume("app", "data", 1)
			Check(t, err)
			config := machine.Config{Image: driver.PinImage("app:1"), Mounts: []machine.Mount{{Volume: v.ID, Path: "/data"}}}
			m, err := h.Create(cluster.Order{App: "app", Config: config, Launch: true})
			Check(t, err)
			err = h.HandOverVolume(t.Context(), "app", v.ID, func(*machine.Status) { Check(t, h.SetDeparture(v.ID, c.outcome)) })
			ErrorContains(t, err, "unfinished")
			Check(t, h.Close())

			start("")
			defer func() { Check(t, h.Close()) }()
			Eventually(t, "the machine is "+string(c.want), func() bool {
				status, err := h.Get(m.ID)
				return err != nil && c.want == machine.Destroyed || status.State == c.want
			})
			if c.want == machine.Stopped {
				ErrorContains(t, h.Start(t.Context(), m.ID), "may have moved to other")
			}
		})
	}
}
