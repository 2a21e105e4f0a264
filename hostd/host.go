// Package hostd runs one host's machines, and is the only source of truth for
// them. Every operation is a list of named steps. The log says enough before
// the first step runs for the operation to finish, if need be after a crash.
// Machines keep running while the daemon is down.
package hostd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"path/filepath"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"rouse/hostd/internal/health"
	"rouse/hostd/internal/images"
	"rouse/hostd/internal/journal"
	"rouse/internal/base/durable"
	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// Gate is what stands between requests and the host's machines.
type Gate interface {
	// Observe is told of every change to a machine, in order. It must not block
	// or call the host.
	Observe(status machine.Status)
	// ObserveVolume is the same for a volume.
	ObserveVolume(volume machine.Volume)
	// Drain returns when the machine has no request in flight, or ctx ends.
	Drain(ctx context.Context, app, id string)
	// Reclaimable returns what idle machines hold that MakeRoom could free.
	Reclaimable() machine.Resources
	// MakeRoom stops idle machines, other than the one with the given id, to free
	// what is short. It stops none, and returns false, if they would not suffice.
	MakeRoom(ctx context.Context, short machine.Resources, id string) bool
}

// Options configures a Host.
type Options struct {
	// Dir holds the log, the images, the volumes and the machines' files.
	Dir string
	// Node names the host, its drivers, its capacity and its labels.
	Node      cluster.Node
	Sandboxes Sandboxes
	// IsApp reports whether a private name is to be resolved. It must not block.
	IsApp func(name string) bool
	// Unseal opens a secret. KeptImages, if set, names images to keep though no machine has them.
	Unseal     func(label string, sealed []byte) ([]byte, error)
	KeptImages func() []string
	// Fetcher may be nil.
	Fetcher Fetcher
	// Tethered machines end with the daemon, for nodes that are thrown away.
	Tethered bool
	Gate     Gate
	Logger   *slog.Logger
	Metrics  prometheus.Registerer
	// FakeDriver, in tests, runs the machines of every driver that Node names. See package hostdtest.
	FakeDriver FakeDriver

	// fault, in tests, is called on both sides of each step and before each
	// commit, and can fail it or crash.
	fault func(point string) error
}

// Host is safe for concurrent use. Operations on one machine take turns.
type Host struct {
	opts    Options
	journal *journal.Journal
	images  *images.Store
	drivers drivers
	health  health.Watcher
	metrics *metrics
	ledger  ledger

	openedAt time.Time

	// ctx bounds every step. A caller's context bounds only its wait for a turn.
	ctx   context.Context
	tasks *tasks.Group

	mu             sync.RWMutex // guards the rest
	machines       map[string]*machineActor
	apps           map[string]map[string]*machineActor // by app, then by machine name
	volumes        map[string]*volume
	addresses      map[netip.Addr]string // to the id of the machine there
	tombstones     map[string]tombstone
	lastAddress    netip.Addr
	ordersAccepted uint64 // orders, since Open
}

// Open loads the log and returns a Host that does nothing until Recover.
func Open(opts Options) (*Host, error) {
	var err error
	if opts.Dir, err = filepath.Abs(opts.Dir); err != nil {
		return nil, err
	}
	h := &Host{
		opts: opts, openedAt: time.Now(), machines: map[string]*machineActor{}, apps: map[string]map[string]*machineActor{},
		volumes: map[string]*volume{}, tombstones: map[string]tombstone{}, addresses: map[netip.Addr]string{}, drivers: drivers{subnet: opts.Sandboxes.Subnet},
	}
	h.ledger.capacity = opts.Node.Capacity
	h.ledger.evicting = make(chan struct{}, 1)
	if err := durable.Mkdir(opts.Dir); err != nil {
		return nil, err
	}
	if err := h.load(); err != nil { // its lock keeps a second host out of the rest
		return nil, err
	}
	h.tasks, h.ctx = tasks.NewGroup()
	h.images, err = images.Open(filepath.Join(opts.Dir, "images"), h.imagesInUse)
	if err == nil && opts.FakeDriver != nil {
		h.useFakeDriver()
	} else if err == nil {
		err = h.openDrivers()
	}
	if err != nil {
		return nil, errors.Join(err, h.Close())
	}
	h.metrics = newMetrics(h, opts.Metrics)
	return h, nil
}

// Close stops work and leaves machines as they are. An operation that it cuts
// short goes on after the next Recover.
func (h *Host) Close() error {
	h.tasks.Close()
	for _, m := range h.actors() {
		m.stopTimer()
		if m.instance != nil {
			m.instance.Release()
		}
	}
	return errors.Join(h.drivers.close(len(h.addresses) > 0), h.journal.Close())
}

var errClosing = fmt.Errorf("the node is shutting down: %w", context.Canceled)

// every starts a loop that calls task at an interval.
func (h *Host) every(interval time.Duration, task func()) {
	h.tasks.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				task()
			case <-h.ctx.Done():
				return
			}
		}
	})
}
