package telemetry

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/netip"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"

	"rouse/internal/base/tasks"
	"rouse/proxy"
)

const (
	accessFormat      = 1
	maxQueuedAccesses = 16384
	accessBatchBytes  = 64 << 10
	// accessDelay lets the lines of many requests share a write.
	accessDelay = 10 * time.Millisecond
)

// accessLine is one line of the access log. Its names are promised.
type accessLine struct {
	Format     int        `json:"format"`
	Time       string     `json:"time"`
	Client     netip.Addr `json:"client"`
	Caller     string     `json:"caller,omitempty"`
	App        string     `json:"app,omitempty"`
	Node       string     `json:"node,omitempty"`
	Protocol   string     `json:"protocol"`
	TLS        bool       `json:"tls"`
	Port       int        `json:"port,omitempty"`
	Method     string     `json:"method,omitempty"`
	Host       string     `json:"host,omitempty"`
	Path       string     `json:"path,omitempty"`
	Status     int        `json:"status,omitempty"`
	Error      string     `json:"error,omitempty"`
	Bytes      int64      `json:"bytes"`
	DurationMS float64    `json:"duration_ms"`
	WakeMS     float64    `json:"wake_ms"`
	WakeFrom   string     `json:"wake_from,omitempty"`
	TraceID    string     `json:"trace_id,omitempty"`
	UserAgent  string     `json:"user_agent,omitempty"`
}

func lineOf(a *proxy.Access) *accessLine {
	milliseconds := func(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
	return &accessLine{
		Format:     accessFormat,
		Time:       a.Arrived.UTC().Format("2006-01-02T15:04:05.000Z"),
		Client:     a.Client,
		Caller:     a.Caller,
		App:        a.App,
		Node:       a.Node,
		Protocol:   a.Protocol,
		TLS:        a.Secure,
		Port:       a.Port,
		Method:     a.Method,
		Host:       a.Host,
		Path:       a.Path,
		Status:     a.Status,
		Error:      a.Error,
		Bytes:      a.Bytes,
		DurationMS: milliseconds(a.Duration),
		WakeMS:     milliseconds(a.Wake),
		WakeFrom:   a.WakeFrom,
		TraceID:    a.TraceID,
		UserAgent:  a.UserAgent,
	}
}

// accessLog writes lines in the background, and drops those that it cannot write or queue.
type accessLog struct {
	file     *accessFile
	logger   *slog.Logger
	queue    chan proxy.Access
	dropped  prometheus.Counter
	warnings rate.Sometimes
	stop     context.CancelFunc
	// done is closed when the writing goroutine has ended.
	done chan struct{}
}

func openAccessLog(path string, logger *slog.Logger, metrics prometheus.Registerer) (*accessLog, error) {
	file, err := openAccessFile(path)
	if err != nil {
		return nil, fmt.Errorf("--access-log: %w", err)
	}
	open, stop := context.WithCancel(context.Background())
	l := &accessLog{
		file:   file,
		logger: logger,
		queue:  make(chan proxy.Access, maxQueuedAccesses),
		dropped: promauto.With(metrics).NewCounter(prometheus.CounterOpts{
			Name: "rouse_access_log_dropped_lines_total",
			Help: "Requests that the access log lacks, since it was stalled or could not be written.",
		}),
		warnings: rate.Sometimes{Interval: time.Minute},
		stop:     stop,
		done:     make(chan struct{}),
	}
	go l.run(open)
	return l, nil
}

func (l *accessLog) add(access proxy.Access) {
	select {
	case l.queue <- access:
	default:
		l.dropped.Inc()
	}
}

// run writes lines until open has ended and the queue is empty.
func (l *accessLog) run(open context.Context) {
	defer close(l.done)
	defer l.file.close()
	var batch bytes.Buffer
	encoder := json.NewEncoder(&batch)
	encoder.SetEscapeHTML(false)
	for {
		access, ok := receive(open, l.queue)
		if !ok {
			return
		}
		_ = encoder.Encode(lineOf(&access)) // every value of the type can be encoded
		if batch.Len() < accessBatchBytes && len(l.queue) > 0 {
			continue
		}
		l.write(batch.Bytes())
		if batch.Len() < accessBatchBytes {
			tasks.Pause(open, accessDelay)
		}
		batch.Reset()
	}
}

func (l *accessLog) write(lines []byte) {
	written, err := l.file.write(lines)
	if err != nil {
		l.dropped.Add(float64(bytes.Count(lines[written:], []byte{'\n'})))
		l.warnings.Do(func() { l.logger.Warn("the access log cannot be written, and lines are dropped", "error", err) })
	}
}

// close waits closeTimeout for the queue to be written. Nothing can interrupt a write to a stalled
// disk, so the goroutine is then left to end when its write does, or with the process.
func (l *accessLog) close() {
	l.stop()
	select {
	case <-l.done:
	case <-time.After(closeTimeout):
		l.logger.Warn("the access log is stalled, and its last lines may be lost", "lines", len(l.queue))
	}
}
