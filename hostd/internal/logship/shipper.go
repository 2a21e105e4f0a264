// Package logship sends machines' lines to a receiver outside the cluster.
//
// The log files are the only buffer. The shipper reads them behind the writer, and stores its
// position beside them once the receiver has taken a batch. So no app ever waits for the receiver,
// and a line is sent twice only if the node or the connection ends in mid-batch.
package logship

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"

	"rouse/hostd/internal/logfile"
	"rouse/internal/base/tasks"
	"rouse/internal/model/machine"
)

const (
	// pollInterval is the pause after a round that left nothing to read.
	pollInterval = 500 * time.Millisecond
	// linger is how long a machine is still read after it has gone to sleep, since its last
	// output may be on the way through a pipe.
	linger     = 2 * time.Second
	maxBackoff = 15 * time.Second
)

// Line is a line with its machine's app.
type Line struct {
	App string
	machine.LogLine
}

// Sink is a receiver of lines.
type Sink interface {
	// Send returns how many of the lines the receiver has refused for good. After an error, all of
	// them are sent again. Only one call runs at a time, and it ends with ctx.
	Send(ctx context.Context, lines []Line) (rejected int, err error)
}

// Options configures a Shipper.
type Options struct {
	// Sink is nil if nothing is to be shipped.
	Sink Sink
	// DirOf returns the log directory of the machine with an id.
	DirOf   func(id string) logfile.Dir
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Shipper is safe for concurrent use.
type Shipper struct {
	opts     Options
	shipped  prometheus.Counter
	failures prometheus.Counter
	lost     *prometheus.CounterVec
	// unreadable limits the warnings of logs that cannot be read.
	unreadable rate.Sometimes

	mu sync.Mutex // guards sources and their fields
	// sources has only the machines that run or may have lines left to ship, by id.
	sources map[string]*source
}

// source is one machine's log.
type source struct {
	app, id   string
	running   bool
	noticedAt time.Time
	// position is after the last line that was shipped or lost. It is nil until it has been loaded.
	position *logfile.Position
}

// The values of the label "reason".
const (
	lostToRotation  = "rotated"
	lostToRemoval   = "removed"
	lostToRejection = "rejected"
)

// New returns a Shipper that sends nothing until Run.
func New(opts Options) *Shipper {
	with := promauto.With(opts.Metrics)
	s := &Shipper{
		opts:       opts,
		unreadable: rate.Sometimes{Interval: time.Minute},
		sources:    map[string]*source{},
		shipped: with.NewCounter(prometheus.CounterOpts{
			Name: "rouse_logs_shipped_lines_total",
			Help: "Lines that the receiver of logs has taken.",
		}),
		failures: with.NewCounter(prometheus.CounterOpts{
			Name: "rouse_logs_ship_failures_total",
			Help: "Batches that did not reach the receiver of logs, and are to be sent again.",
		}),
		lost: with.NewCounterVec(prometheus.CounterOpts{
			Name: "rouse_logs_lost_lines_total",
			Help: "Lines that will never be shipped, by reason: rotated, removed or rejected.",
		}, []string{"reason"}),
	}
	for _, reason := range []string{lostToRotation, lostToRemoval, lostToRejection} {
		s.lost.WithLabelValues(reason)
	}
	return s
}

// Notice says that a machine may have new lines, and whether it may go on printing. It does no I/O.
func (s *Shipper) Notice(app, id string, running bool) {
	if s.opts.Sink == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	src := s.sources[id]
	if src == nil {
		src = &source{app: app, id: id}
		s.sources[id] = src
	}
	src.running = running
	src.noticedAt = time.Now()
}

// Unshipped reports whether a machine's log has lines that are yet to be shipped.
func (s *Shipper) Unshipped(id string) bool {
	src := s.find(id)
	if src == nil {
		return false
	}
	lines, _ := s.readerOf(src).Next() // what cannot be read cannot be shipped
	return len(lines) > 0
}

// Abandon counts a machine's unshipped lines as lost, since its log is about to be removed.
func (s *Shipper) Abandon(id string) {
	src := s.find(id)
	if src == nil {
		return
	}
	reader := s.readerOf(src)
	s.mu.Lock()
	delete(s.sources, id)
	s.mu.Unlock()
	for !reader.AtEnd {
		lines, err := reader.Next()
		if err != nil {
			break
		}
		s.lost.WithLabelValues(lostToRemoval).Add(float64(len(lines)))
	}
	s.lost.WithLabelValues(lostToRotation).Add(float64(reader.Lost))
}

func (s *Shipper) find(id string) *source {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sources[id]
}

// Run ships lines until ctx ends. It logs only the first of a series of failures.
func (s *Shipper) Run(ctx context.Context) {
	var backoff time.Duration
	for s.opts.Sink != nil && ctx.Err() == nil {
		more, err := s.round(ctx)
		switch {
		case ctx.Err() != nil:
		case err != nil:
			s.failures.Inc()
			if backoff == 0 {
				s.opts.Logger.Warn("logs are not being shipped, and wait in their files", "error", err)
			}
			backoff = min(max(2*backoff, pollInterval), maxBackoff)
			tasks.Pause(ctx, backoff)
			continue
		case backoff > 0:
			s.opts.Logger.Info("logs are being shipped again")
		}
		backoff = 0
		if !more {
			tasks.Pause(ctx, pollInterval)
		}
	}
}
