package http2

import (
	"errors"
	"io"
	"net"
	"slices"
	"sync"

	"golang.org/x/net/http2"

	"rouse/internal/base/tasks"
	"rouse/proxy/internal/message"
	"rouse/proxy/internal/socket"
)

// A stream that receives a little at a time uses small chunks.
const (
	smallChunk = 2 << 10
	largeChunk = 32 << 10
)

var (
	smallChunks = sync.Pool{New: func() any { return new([smallChunk]byte) }}
	largeChunks = sync.Pool{New: func() any { return new([largeChunk]byte) }}
)

// receiveBuffer holds the data that a stream has received, and its reader has not yet read.
type receiveBuffer struct {
	chunks [][]byte
	size   int
	// lent is the chunk that the reader has.
	lent []byte
}

func (b *receiveBuffer) add(data []byte) {
	b.size += len(data)
	for len(data) > 0 {
		last := len(b.chunks) - 1
		switch {
		case last < 0 && len(data) <= smallChunk:
			b.chunks = append(b.chunks, smallChunks.Get().(*[smallChunk]byte)[:0])
		case last < 0 || len(b.chunks[last]) == cap(b.chunks[last]):
			b.chunks = append(b.chunks, largeChunks.Get().(*[largeChunk]byte)[:0])
		default:
			n := min(len(data), cap(b.chunks[last])-len(b.chunks[last]))
			b.chunks[last] = append(b.chunks[last], data[:n]...)
			data = data[n:]
		}
	}
}

// lend gives the reader the first chunk, or nil, and takes back the chunk that it had before.
func (b *receiveBuffer) lend() []byte {
	switch cap(b.lent) {
	case smallChunk:
		smallChunks.Put((*[smallChunk]byte)(b.lent[:smallChunk]))
	case largeChunk:
		largeChunks.Put((*[largeChunk]byte)(b.lent[:largeChunk]))
	}
	b.lent = nil
	if len(b.chunks) > 0 {
		b.lent = b.chunks[0]
		b.chunks = slices.Delete(b.chunks, 0, 1)
		b.size -= len(b.lent)
	}
	return b.lent
}

func (b *receiveBuffer) free() {
	for b.lend() != nil {
		continue
	}
}

// onDataLocked takes a frame whose length includes any padding.
func (s *Stream) onDataLocked(data []byte, length int, ended bool) error {
	switch {
	case s.receiveEnded:
		return s.rejectLocked(http2.ErrCodeStreamClosed, "data follows the end of its stream")
	case !s.headReceived:
		return s.rejectLocked(http2.ErrCodeProtocol, "data comes before its head")
	case length > s.window.left:
		return s.rejectLocked(http2.ErrCodeFlowControl, "it ignores flow control")
	case s.expected != message.Unsized && int64(len(data)) > s.expected:
		return s.rejectLocked(http2.ErrCodeProtocol, "its body is longer than its Content-Length")
	}
	if s.expected != message.Unsized {
		s.expected -= int64(len(data))
	}
	s.window.left -= length
	s.received.add(data)
	s.window.charge(s.received.size)
	tasks.Signal(s.readable)
	if ended {
		return s.onEndLocked()
	}
	if padding := length - len(data); padding > 0 {
		s.creditLocked(padding)
	}
	return nil
}

func (s *Stream) onTrailersLocked(block []byte, ended bool) error {
	err := s.conn.opts.Codec.DecodeTrailers(block, &s.trailers)
	if err != nil && !isStreamFault(err) {
		return err
	}
	if err != nil || !ended {
		return s.rejectLocked(http2.ErrCodeProtocol, "its trailers are not valid")
	}
	return s.onEndLocked()
}

func (s *Stream) onEndLocked() error {
	if s.expected > 0 {
		return s.rejectLocked(http2.ErrCodeProtocol, "its body is shorter than its Content-Length")
	}
	s.receiveEnded = true
	s.window.ended = true
	s.window.charge(s.received.size)
	tasks.Signal(s.readable)
	if s.sendEnded {
		s.removeLocked()
	}
	return nil
}

// declaredLength returns the size that a message's body must have, or message.Unsized. A message that
// may have trailers has no Length, even with a Content-Length.
func declaredLength(m *message.Message) int64 {
	if m.Length != message.Unsized {
		return m.Length
	}
	return message.Decimal(m.Value("content-length"))
}

// attachBodyLocked gives m the stream's body: inline if all of it is here and small.
func (s *Stream) attachBodyLocked(m *message.Message) {
	if !s.receiveEnded || len(s.received.chunks) > 1 {
		m.Body = s
		return
	}
	m.Inline = s.received.lend()
	m.Trailers = s.trailers.Fields
}

// Next implements message.Body. What has arrived comes before the peer's failure.
func (s *Stream) Next() ([]byte, error) {
	s.conn.mu.Lock()
	defer s.conn.unlock()
	if s.err != nil && errors.Is(s.err, net.ErrClosed) {
		return nil, s.err
	}
	piece := s.received.lend()
	switch {
	case piece != nil:
		s.watch.Touch()
		s.creditLocked(len(piece))
		return piece, nil
	case s.receiveEnded:
		return nil, io.EOF
	case s.err != nil:
		return nil, s.err
	}
	s.window.drained = true
	return nil, message.ErrPending
}

// Wait implements message.Body.
func (s *Stream) Wait() error {
	s.conn.mu.Lock()
	defer s.conn.unlock()
	for !s.interrupted {
		if s.received.size > 0 || s.receiveEnded || s.err != nil {
			return nil
		}
		if err := s.waitLocked(s.readable); err != nil {
			return err
		}
	}
	return socket.ErrInterrupted
}

// Trailers implements message.Body.
func (s *Stream) Trailers() []message.Field { return s.trailers.Fields }

// Interrupt implements message.Body.
func (s *Stream) Interrupt() {
	s.setInterrupted(true)
	tasks.Signal(s.readable)
}

// Resume implements message.Body.
func (s *Stream) Resume() { s.setInterrupted(false) }

func (s *Stream) setInterrupted(interrupted bool) {
	s.conn.mu.Lock()
	defer s.conn.unlock()
	s.interrupted = interrupted
}
