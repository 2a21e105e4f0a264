package logship

import (
	"context"
	"maps"
	"slices"
	"time"

	"rouse/hostd/internal/logfile"
	"rouse/internal/base/tasks"
)

const (
	// A batch is sent once it has batchBytes, of which each line takes lineOverhead beside its text.
	// The read that fills it may add as much again.
	batchBytes   = 256 << 10
	lineOverhead = 32
	sendTimeout  = 30 * time.Second
	// closeGrace lets a batch that is under way at a shutdown be confirmed, so that it is not sent again.
	closeGrace = 500 * time.Millisecond
)

// batch is some lines, and the positions that their sources reach once the lines are shipped.
type batch struct {
	lines []Line
	bytes int
	reads []read
}

// read is the outcome of one read from a source.
type read struct {
	source *source
	reader *logfile.Reader
	began  time.Time
}

// round reads once from each source, so that no machine can crowd out another, and sends what it
// has read. more reports whether any source has more.
func (s *Shipper) round(ctx context.Context) (more bool, err error) {
	s.mu.Lock()
	sources := slices.Collect(maps.Values(s.sources))
	s.mu.Unlock()
	var b batch
	for _, src := range sources {
		if ctx.Err() != nil {
			return false, ctx.Err()
		}
		hasMore := s.readInto(&b, src)
		more = more || hasMore
		if b.bytes < batchBytes {
			continue
		}
		if err := s.send(ctx, b); err != nil {
			return false, err
		}
		b = batch{}
	}
	return more, s.send(ctx, b)
}

// readInto adds a source's next lines to a batch, and reports whether the source has more.
func (s *Shipper) readInto(b *batch, src *source) (more bool) {
	r := read{source: src, reader: s.readerOf(src), began: time.Now()}
	lines, err := r.reader.Next()
	if err != nil {
		s.unreadable.Do(func() {
			s.opts.Logger.Warn("a machine's log cannot be read, and is not shipped", "app", src.app, "machine", src.id, "error", err)
		})
		return false
	}
	if r.reader.Lost > 0 { // the loss is counted at once, since the receiver may be down for long
		r.reader.At.Offset = 0
		r.reader.At.Line -= int64(len(lines))
		s.lost.WithLabelValues(lostToRotation).Add(float64(r.reader.Lost))
		s.advance(src, r.reader.At)
		return true
	}
	if len(lines) == 0 {
		s.finish(r)
		return false
	}
	for _, line := range lines {
		line.Machine = src.id
		b.lines = append(b.lines, Line{App: src.app, LogLine: line})
		b.bytes += len(line.Text) + lineOverhead
	}
	b.reads = append(b.reads, r)
	return !r.reader.AtEnd
}

func (s *Shipper) send(ctx context.Context, b batch) error {
	if len(b.lines) == 0 {
		return nil
	}
	sending, cancel := tasks.WithGrace(ctx, closeGrace)
	defer cancel()
	sending, cancelTimeout := context.WithTimeout(sending, sendTimeout)
	defer cancelTimeout()
	rejected, err := s.opts.Sink.Send(sending, b.lines)
	if err != nil {
		return err
	}
	for _, r := range b.reads {
		s.finish(r)
	}
	s.lost.WithLabelValues(lostToRejection).Add(float64(rejected))
	s.shipped.Add(float64(len(b.lines) - rejected))
	return nil
}

// finish moves a source past what was read from it. It forgets a source that can have no more
// lines, which then costs nothing until its next Notice.
func (s *Shipper) finish(r read) {
	src := r.source
	s.advance(src, r.reader.At)
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.reader.AtEnd && !src.running && r.began.Sub(src.noticedAt) >= linger {
		delete(s.sources, src.id)
	}
}
