// Package hostd runs one host's machines, and is the only source of truth for them.
//
// Every operation on a machine is a list of named steps (operations.go). The operation's intent
// is committed to the journal before the first step runs, so the operation can be finished after
// a crash (engine.go, recover.go). Operations on one machine run one at a time (oplock.go).
// Machines keep running while the daemon, which is the process that has the Host, is down.
package hostd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/singleflight"

	"rouse/hostd/internal/capacity"
	"rouse/hostd/internal/health"
	"rouse/hostd/internal/images"
	"rouse/hostd/internal/journal"
	"rouse/hostd/internal/logarchive"
	"rouse/hostd/internal/logship"
	"rouse/hostd/internal/snapshots"
	"rouse/hostd/internal/volumes"
	"rouse/internal/base/durable"
	"rouse/internal/base/shed"
	"rouse/internal/base/sockets"
	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// Gate is the admission control in front of the host's machines.
type Gate interface {
	// Observe is told of every change to a machine, in order. It must not block
	// or call the host.
	Observe(status machine.Status)
	// ObserveVolume is the same for a volume.
	ObserveVolume(volume machine.Volume)
	// Drain returns when the machine has no request in flight, or ctx ends.
	Drain(ctx context.Context, app, id string)
	// Reclaimable returns how much MakeRoom could free by stopping idle machines.
	Reclaimable() machine.Resources
	// MakeRoom stops idle machines, other than the machine with the given id, to free
	// what is short. It stops none, and returns false, if they would not suffice.
	MakeRoom(ctx context.Context, short machine.Resources, id string) bool
}

// Options configures a Host.
type Options struct {
	// Dir holds the journal, the images, the volumes and the machines' files.
	Dir string
	// Node gives the host's name, region, drivers, capacity and labels.
	Node      cluster.Node
	Sandboxes Sandboxes
	// IsApp reports whether a private DNS name belongs to an app. It must not block.
	IsApp func(name string) bool
	// Unseal decrypts a secret.
	Unseal func(label string, sealed []byte) ([]byte, error)
	// KeptImages, if set, names images to keep even though no machine uses them.
	KeptImages func() []string
	// AppDiskMB, if set, is the most that one app's images, volumes and snapshots may take.
	AppDiskMB int
	// SharedLogins has the repositories, with all beneath them, that a token for one app may pull
	// with the node's own registry logins. "*" stands for all.
	SharedLogins []string
	// Sockets, if set, lets a successor take over the listeners for machines.
	Sockets *sockets.Set
	// Bucket, if it has a URL, is where this host's snapshots go.
	Bucket Bucket
	// RebuildAfter, if set, is how long a node may be down before a mirrored volume replaces it.
	RebuildAfter time.Duration
	// LogKeeping may be nil. Lines are shipped only if LogSink is set.
	LogKeeping LogKeeping
	LogSink    LogSink
	// Fetcher may be nil.
	Fetcher Fetcher
	// DieWithParent makes machines end when the daemon does, for nodes that are thrown away.
	DieWithParent bool
	// Tethered has the same effect as DieWithParent.
	//
	// Deprecated: Use DieWithParent.
	Tethered bool
	Gate     Gate
	Logger   *slog.Logger
	Metrics  prometheus.Registerer
	// FakeDriver, in tests, runs the machines of every driver that Node names. See package hostdtest.
	FakeDriver FakeDriver

	// fault, in tests, is called on both sides of each step and before each commit.
	// It can fail the step or commit, or crash the daemon.
	fault func(point string) error
}

// Host is one host's machines, volumes and images. It is safe for concurrent use.
type Host struct {
	opts     Options
	journal  *journal.Journal
	images   *images.Store
	volumes  *volumes.Manager
	mirrors  *Mirrors
	capacity *capacity.Pool
	drivers  drivers
	health   health.Watcher
	metrics  *metrics
	openedAt time.Time

	keptSnapshots *snapshots.Directory
	// bucket may be nil.
	bucket *snapshots.Repository
	// arrivals has the moves that are ending on this host, by volume.
	arrivals singleflight.Group

	logArchive *logarchive.Archive
	shipper    *logship.Shipper
	// logPruneDue gets a token when the archive may have logs to remove.
	logPruneDue chan struct{}
	// blockedPorts is the latest that SetBlockedPorts was given, and firewallDue gets a token with each call.
	blockedPorts atomic.Pointer[[]netip.AddrPort]
	firewallDue  chan struct{}
	// prewarmRequested gets a token when a machine becomes due for a prewarm.
	prewarmRequested chan struct{}

	// ctx ends when the host closes, and bounds every step. A caller's context bounds only
	// the caller's wait for a machine's opLock.
	ctx   context.Context
	tasks *tasks.Group

	mu             sync.RWMutex                        // guards the rest
	machines       map[string]*machineActor            // by id
	apps           map[string]map[string]*machineActor // by app, then by machine name
	tombstones     map[string]tombstone                // by machine id
	addresses      map[netip.Addr]string               // the id of the machine at each private address
	lastAddress    netip.Addr                          // the address that was assigned last
	ordersAccepted uint64                              // since Open
}

// Open loads the journal and returns a Host that does nothing until Recover.
func Open(opts Options) (*Host, error) {
	var err error
	if opts.Dir, err = filepath.Abs(opts.Dir); err != nil {
		return nil, err
	}
	if err := durable.Mkdir(opts.Dir); err != nil {
		return nil, err
	}
	h := newHost(opts.withoutDeprecated())
	// The journal comes first, since its file lock keeps a second host out of the directory.
	if err := h.openJournal(); err != nil {
		return nil, err
	}
	if err := h.openImagesAndDrivers(); err != nil {
		closeErr := h.Close()
		return nil, errors.Join(err, closeErr)
	}
	h.reserveForLaunches()
	h.openLogs()
	h.metrics = newMetrics(h, opts.Metrics)
	return h, nil
}

func newHost(opts Options) *Host {
	h := &Host{
		opts:             opts,
		capacity:         capacity.NewPool(opts.Node.Capacity),
		drivers:          drivers{subnet: opts.Sandboxes.Subnet},
		openedAt:         time.Now(),
		prewarmRequested: make(chan struct{}, 1),
		firewallDue:      make(chan struct{}, 1),
		machines:         map[string]*machineActor{},
		apps:             map[string]map[string]*machineActor{},
		tombstones:       map[string]tombstone{},
		addresses:        map[netip.Addr]string{},
	}
	h.tasks, h.ctx = tasks.NewGroup()
	h.volumes = h.newVolumeManager()
	return h
}

func (h *Host) openImagesAndDrivers() (err error) {
	h.images, err = images.Open(filepath.Join(h.opts.Dir, "images"), h.imagesInUse)
	if err != nil {
		return err
	}
	if err := cmp.Or(h.openSnapshots(), h.openMirrors()); err != nil {
		return err
	}
	reporter := shed.NewReporter(h.opts.Metrics, h.opts.Logger)
	h.images.Quota = images.Quota{
		Bytes:       int64(h.opts.AppDiskMB) << 20,
		VolumeBytes: h.volumeBytes,
		OnRefusal:   func(app string) { reporter.Report(shed.Disk, app, "") },
	}
	if h.opts.FakeDriver != nil {
		h.useFakeDriver()
		return nil
	}
	return h.openDrivers()
}

// Close stops work and leaves machines as they are. An operation that Close cuts
// short goes on after the next Recover.
func (h *Host) Close() error {
	return h.close(func(f firewall) error { return f.Close(len(h.addresses) > 0) })
}

// HandOver is Close for a host whose successor is about to open the directory, and has its Sockets.
func (h *Host) HandOver() error {
	return h.close(func(f firewall) error {
		f.Release()
		return nil
	})
}

func (h *Host) close(closeFirewall func(firewall) error) error {
	h.tasks.Close()
	for _, m := range h.actors() {
		m.stopTimer()
		if m.instance != nil {
			m.instance.Release()
		}
	}
	driversErr := h.drivers.close(closeFirewall)
	journalErr := h.journal.Close()
	return errors.Join(driversErr, journalErr)
}

var errClosing = fmt.Errorf("the node is shutting down: %w", context.Canceled)

// isClosing reports whether Close has been called.
func (h *Host) isClosing() bool { return h.ctx.Err() != nil }

// every calls task at an interval, until the host closes.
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

// fault calls Options.fault, if a test has set it.
func (h *Host) fault(point string) error {
	if h.opts.fault == nil {
		return nil
	}
	return h.opts.fault(point)
}

func machinesDir(hostDir string) string { return filepath.Join(hostDir, "machines") }

func (h *Host) machineDir(id string) string { return filepath.Join(machinesDir(h.opts.Dir), id) }
