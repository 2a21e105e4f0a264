package telemetry

import (
	"context"
	"crypto/rand"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
	"rouse/proxy"
)

const (
	maxQueuedSpans = 4096
	maxBatchSpans  = 512
	// spanDelay lets the spans of one wake share a request, and leaves the CPU to the requests that have waited.
	spanDelay         = 200 * time.Millisecond
	spanExportTimeout = 10 * time.Second
	maxSpanBackoff    = 15 * time.Second
	// closeTimeout is how long a node's exit waits for what is queued.
	closeTimeout = time.Second
)

// spanExporter sends spans in the background. It keeps them in memory only.
type spanExporter struct {
	client  *otlpClient
	self    cluster.Node
	logger  *slog.Logger
	queue   chan proxy.WakeSpan
	tasks   *tasks.Group
	shipped prometheus.Counter
	dropped prometheus.Counter
}

func startSpanExporter(client *otlpClient, self cluster.Node, logger *slog.Logger, metrics prometheus.Registerer) *spanExporter {
	with := promauto.With(metrics)
	e := &spanExporter{
		client: client,
		self:   self,
		logger: logger,
		queue:  make(chan proxy.WakeSpan, maxQueuedSpans),
		shipped: with.NewCounter(prometheus.CounterOpts{
			Name: "rouse_traces_shipped_spans_total",
			Help: "Spans that the receiver of traces has taken.",
		}),
		dropped: with.NewCounter(prometheus.CounterOpts{
			Name: "rouse_traces_dropped_spans_total",
			Help: "Spans that found the queue full, or that the receiver rejected.",
		}),
	}
	e.tasks, _ = tasks.NewGroup()
	e.tasks.Go(func() { e.run(e.tasks.Context()) })
	return e
}

func (e *spanExporter) add(span proxy.WakeSpan) {
	select {
	case e.queue <- span:
	default:
		e.dropped.Inc()
	}
}

// run exports spans until open ends, and then those that are queued, for closeTimeout.
func (e *spanExporter) run(open context.Context) {
	ctx, cancel := tasks.WithGrace(open, closeTimeout)
	defer cancel()
	for ctx.Err() == nil {
		first, ok := receive(open, e.queue)
		if !ok {
			return
		}
		if len(e.queue) < maxBatchSpans {
			tasks.Pause(open, spanDelay)
		}
		request := e.withSpan(nil, first)
		count := 1 + min(len(e.queue), maxBatchSpans-1)
		for range count - 1 {
			request = e.withSpan(request, <-e.queue)
		}
		e.exportUntilTaken(ctx, request, count)
	}
}

// receive returns a queue's next item. It reports false once open has ended and the queue is empty.
// Only one goroutine may read the queue.
func receive[T any](open context.Context, queue <-chan T) (item T, ok bool) {
	select {
	case item = <-queue:
		return item, true
	case <-open.Done():
	}
	if len(queue) == 0 {
		return item, false
	}
	return <-queue, true
}

// exportUntilTaken logs only the first failure. Meanwhile new spans fill the queue.
func (e *spanExporter) exportUntilTaken(ctx context.Context, request message, count int) {
	for backoff := spanDelay; ; backoff = min(2*backoff, maxSpanBackoff) {
		attempt, cancel := context.WithTimeout(ctx, spanExportTimeout)
		rejected, err := e.client.export(attempt, request, count)
		cancel()
		if err == nil {
			e.shipped.Add(float64(count - rejected))
			e.dropped.Add(float64(rejected))
			return
		}
		if backoff == spanDelay {
			e.logger.Warn("spans are not being shipped, and wait in memory", "error", err)
		}
		if !tasks.Pause(ctx, backoff) {
			return
		}
	}
}

// withSpan adds a span to an export request. A span without a parent begins a trace of its own.
func (e *spanExporter) withSpan(request message, wake proxy.WakeSpan) message {
	const (
		traceField, idField, stateField, parentField, nameField, kindField = 1, 2, 3, 4, 5, 6
		startField, endField, attributesField, statusField                 = 7, 8, 9, 15
		statusMessageField, statusCodeField                                = 2, 3
		kindInternal, statusError                                          = 1, 2
	)
	span := message{}.bytes(idField, randomID(len(wake.ParentID)))
	if wake.TraceID == [16]byte{} {
		span = span.bytes(traceField, randomID(len(wake.TraceID)))
	} else {
		span = span.bytes(traceField, wake.TraceID[:]).bytes(parentField, wake.ParentID[:]).text(stateField, wake.TraceState)
	}
	span = span.
		text(nameField, "wake").
		enum(kindField, kindInternal).
		time(startField, wake.Start).
		time(endField, wake.End).
		attribute(attributesField, "rouse.wake.from", wake.From).
		attribute(attributesField, "error.type", wake.Error)
	if wake.Error != "" {
		span = span.bytes(statusField, message{}.text(statusMessageField, wake.Error).enum(statusCodeField, statusError))
	}
	return request.withResource(e.self, wake.App, wake.Machine, message{}.bytes(itemField, span))
}

func randomID(length int) []byte {
	id := make([]byte, length)
	_, _ = rand.Read(id) // it never fails
	return id
}

func (e *spanExporter) close() {
	e.tasks.Close()
	e.client.close()
}
