package http2

import (
	"bytes"
	"encoding/binary"
	"io"

	"golang.org/x/net/http2"

	"rouse/proxy/internal/message"
)

// smallBody is how much a stream may send before it counts as bulk. Bulk takes turns with other
// bulk, a frame at a time, and on a link has a lane of its own.
const smallBody = 32 << 10

// Write implements message.BodyWriter.
func (s *Stream) Write(piece []byte) error {
	s.conn.mu.Lock()
	defer s.conn.unlock()
	return s.writeDataLocked(piece, false)
}

// Flush implements message.BodyWriter.
func (s *Stream) Flush() error {
	s.conn.mu.Lock()
	defer s.conn.unlock()
	if s.err == nil {
		s.conn.lanes[0].flushLocked(s)
		s.lane.flushLocked(s)
	}
	return s.err
}

// End implements message.BodyWriter.
func (s *Stream) End(trailers []message.Field) error {
	s.conn.mu.Lock()
	defer s.conn.unlock()
	return s.endLocked(nil, trailers)
}

// endLocked sends the last of a body, and ends the stream in this direction.
func (s *Stream) endLocked(last []byte, trailers []message.Field) error {
	if len(trailers) == 0 {
		return s.writeDataLocked(last, true)
	}
	if err := s.writeDataLocked(last, false); err != nil {
		return err
	}
	if err := s.awaitRoomLocked(0); err != nil {
		return err
	}
	if s.client != nil && !s.conn.fitsPeerLocked(trailers) {
		s.resetLocked(http2.ErrCodeCancel, message.ErrHeadRefused)
		return s.err
	}
	start := s.beginBlockLocked()
	*s.lane.queue = s.conn.opts.Codec.AppendTrailers(*s.lane.queue, trailers)
	s.endBlockLocked(start, true)
	return nil
}

// fitsPeerLocked reports whether a block is within the app's SETTINGS_MAX_HEADER_LIST_SIZE. An app may
// close the connection at one that is not, with every other visitor's streams.
func (c *conn) fitsPeerLocked(fields []message.Field, pseudo ...[]byte) bool {
	const perField, pseudoName = 32, len(":authority")
	size := 0
	if len(pseudo) > 0 {
		size = 2*(perField+pseudoName) + len("http") // :scheme, and :authority beyond what Host counts
	}
	for _, value := range pseudo {
		size += perField + pseudoName + len(value)
	}
	for i := range fields {
		size += perField + len(fields[i].Name) + len(fields[i].Value)
	}
	return c.opts.BetweenNodes || int64(size) <= c.peerHeadSize
}

// isHeadOnly reports whether a message ends with its head.
func isHeadOnly(m *message.Message) bool {
	return m.Body == nil && len(m.Inline) == 0 && len(m.Trailers) == 0
}

// beginBlockLocked leaves room for a frame's header, and returns where. The header block follows in the queue.
func (s *Stream) beginBlockLocked() (start int) {
	queue := s.lane.queueLocked()
	start = len(*queue)
	*queue = append(*queue, make([]byte, frameHeaderSize)...)
	return start
}

// endBlockLocked makes frames of the header block that ends the queue.
func (s *Stream) endBlockLocked(start int, endStream bool) {
	queue := s.lane.queue
	size := s.conn.peerFrame
	kind := http2.FrameHeaders
	flags := http2.Flags(0)
	if endStream {
		flags = http2.FlagHeadersEndStream
	}
	if block := (*queue)[start+frameHeaderSize:]; len(block) <= size {
		appendFrameHeader((*queue)[:start], len(block), kind, flags|http2.FlagHeadersEndHeaders, s.id) // in place
	} else {
		block = bytes.Clone(block)
		*queue = (*queue)[:start]
		for ; len(block) > size; block = block[size:] {
			*queue = append(appendFrameHeader(*queue, size, kind, flags, s.id), block[:size]...)
			kind = http2.FrameContinuation
			flags = 0
		}
		*queue = append(appendFrameHeader(*queue, len(block), kind, http2.FlagContinuationEndHeaders, s.id), block...)
	}
	s.afterFrameLocked(endStream)
}

// afterFrameLocked follows each frame that carries a head or data.
func (s *Stream) afterFrameLocked(endStream bool) {
	s.conn.guard.earnFrames()
	if !endStream {
		return
	}
	s.sendEnded = true
	if !s.flushesAtEnd {
		s.lane.flushLocked(s)
	}
	if s.receiveEnded {
		s.removeLocked()
	}
}

func (s *Stream) writeDataLocked(piece []byte, endStream bool) error {
	c := s.conn
	if s.sent+int64(len(piece)) > smallBody && s.err == nil {
		s.moveToBulkLaneLocked()
	}
	for more := len(piece) > 0 || endStream; more; more = len(piece) > 0 {
		if err := s.awaitRoomLocked(len(piece)); err != nil {
			return err
		}
		n := 0
		if len(piece) > 0 {
			n = int(min(int64(min(len(piece), c.peerFrame)), s.sendWindow, c.sendWindow))
		}
		s.queueDataLocked(piece[:n], endStream && n == len(piece))
		piece = piece[n:]
	}
	s.watch.Touch()
	if s.lane.queuedLocked() >= bulkQueueLimit {
		s.lane.flushLocked(s)
	}
	return nil
}

func (s *Stream) queueDataLocked(data []byte, endStream bool) {
	var flags http2.Flags
	if endStream {
		flags = http2.FlagDataEndStream
	}
	queue := s.lane.queueLocked()
	*queue = append(appendFrameHeader(*queue, len(data), http2.FrameData, flags, s.id), data...)
	s.sent += int64(len(data))
	s.sendWindow -= int64(len(data))
	s.conn.sendWindow -= int64(len(data))
	s.afterFrameLocked(endStream)
}

// moveToBulkLaneLocked has the stream's later frames take the second socket, if there is one.
func (s *Stream) moveToBulkLaneLocked() {
	main := s.conn.lanes[0]
	bulk := s.conn.lanes[len(s.conn.lanes)-1]
	if s.lane == bulk {
		return
	}
	barrier := binary.BigEndian.AppendUint64(nil, uint64(main.taken)+uint64(main.queuedLocked()))
	_ = bulk.framer.WriteRawFrame(frameBarrier, 0, 0, barrier)
	main.flushLocked(s)
	s.lane = bulk
}

// awaitRoomLocked returns when the stream may queue a frame with some of the given number of bytes.
// A stream whose own window is shut does not join the lane's waiters, so it holds up no other stream.
func (s *Stream) awaitRoomLocked(data int) error {
	l := s.lane
	defer l.removeWaiterLocked(s)
	s.small = data == 0 || s.sent+int64(data) <= smallBody
	for waited := false; ; waited = true {
		switch {
		case s.err != nil:
			return s.err
		case s.conn.closing || s.sendEnded:
			return io.ErrUnexpectedEOF
		case data > 0 && s.sendWindow <= 0:
			l.removeWaiterLocked(s)
		case s.hasRoomLocked(data):
			if waited {
				s.watch.Touch()
			}
			return nil
		default:
			l.addWaiterLocked(s)
		}
		l.flushLocked(s)
		if err := s.waitLocked(s.writable); err != nil {
			return err
		}
	}
}

func (s *Stream) hasRoomLocked(data int) bool {
	l := s.lane
	switch {
	case data > 0 && s.conn.sendWindow <= 0:
		return false
	case s.small:
		return l.queuedLocked() < smallQueueLimit
	}
	return l.queuedLocked() < bulkQueueLimit && (len(l.waiters) == 0 || l.waiters[0] == s)
}
