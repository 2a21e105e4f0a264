//go:build linux

package hostd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"rouse/hostd/internal/drivers/driver"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// idleDriver does nothing, and so do its runs. Unlike the fake driver it opens no socket and
// writes no file, so the benchmark measures the host alone.
type idleDriver struct{ driver.Driver }

type idleRun struct{ driver.Instance }

func (idleDriver) Prepare(context.Context, driver.Machine) error { return nil }
func (idleRun) Addr() string                                     { return "" }
func (idleRun) Exited() <-chan struct{}                          { return nil }
func (idleRun) Release()                                         {}

func (idleRun) Usage(context.Context) (machine.Usage, error) { return machine.Usage{}, nil }

func (idleDriver) Launch(context.Context, driver.Machine, uint64) (driver.Instance, error) {
	return idleRun{}, nil
}

// BenchmarkPlacements has a host make offers and fill orders for running machines, with every
// commit synced to the disk of $TMPDIR.
func BenchmarkPlacements(b *testing.B) {
	for _, callers := range []int{1, 32} {
		b.Run(fmt.Sprint("callers=", callers), func(b *testing.B) {
			node := testNode
			node.Capacity = machine.Cores(1<<20, 1<<30)
			h, err := Open(Options{
				Dir: b.TempDir(), Node: node, Gate: idleGate{},
				Logger: slog.New(slog.DiscardHandler), Metrics: prometheus.NewRegistry(),
			})
			Check(b, err)
			defer func() { Check(b, h.Close()) }()
			h.drivers.byName[machine.Process] = idleDriver{h.drivers.byName[machine.Process]}
			config := machine.Config{Image: upload(b, h, nil), Init: machine.Init{Cmd: []string{"app"}}}

			var next atomic.Int64
			var group errgroup.Group
			began := time.Now()
			for range callers {
				group.Go(func() error {
					for i := next.Add(1); i <= int64(b.N); i = next.Add(1) {
						order := cluster.Order{App: fmt.Sprint("app-", i), Config: config, Launch: true}
						if offer := h.Offer(order); offer.Rejection != "" {
							return errors.New(offer.Rejection)
						}
						if _, err := h.Create(order); err != nil {
							return err
						}
					}
					return nil
				})
			}
			Check(b, group.Wait())
			b.ReportMetric(float64(b.N)/time.Since(began).Seconds(), "placements/s")
			b.ReportMetric(0, "ns/op")
		})
	}
}
