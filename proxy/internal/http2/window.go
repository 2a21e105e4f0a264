package http2

import (
	"time"

	"rouse/proxy/internal/message"
	"rouse/proxy/internal/socket"
)

// Only streams' windows bound what a peer may send. The connection's is renewed as data arrives,
// whether or not anything reads it, so streams that have stalled hold up no other.
const connWindow = 1 << 30

// A stream's window doubles, up to largestWindow, when a quarter of it has been read within
// quickRead and the reader has had to wait. After slowRead it halves, down to its first size.
const (
	largestWindow = 16 << 20
	// largestHeldWindow is the limit while the request waits for a machine.
	largestHeldWindow = 1 << 20
	quickRead         = 500 * time.Millisecond
	slowRead          = 2 * time.Second
	// latestUpdate is for a slow reader, whose sender must not take it for a silent one.
	latestUpdate = 250 * time.Millisecond
)

// receiveWindow is how much a stream's peer may send.
type receiveWindow struct {
	// size is the sum of left, what is in the receive buffer, and unacked, which has been read since the last update.
	size, left, unacked int
	updatedAt           socket.Instant
	// round is how much has been read since roundAt, and drained is set if the receive buffer has been empty since.
	round   int
	roundAt socket.Instant
	drained bool

	// memory is charged for the window's growth, or with countsReceived for what is in the receive buffer if that
	// is more. Without a budget, the window keeps its first size.
	countsReceived bool
	memory         *message.MemoryBudget
	grown, charged int
	// held is set while only a buffer reads the stream. ended is set once the peer has sent all, so that
	// only the growth which still holds data is charged.
	held, ended bool
}

// SetMemoryBudget counts a request's unread data against a budget, and lets its window grow within that.
func (s *Stream) SetMemoryBudget(memory *message.MemoryBudget) {
	s.conn.mu.Lock()
	defer s.conn.unlock()
	s.window.memory = memory
	s.window.countsReceived = true
	s.window.charge(s.received.size)
}

// SetHeld says whether the request waits for a machine. Its window then grows only a little, however
// quickly its body is read ahead.
func (s *Stream) SetHeld(held bool) {
	s.conn.mu.Lock()
	defer s.conn.unlock()
	s.window.held = held
}

func (w *receiveWindow) charge(buffered int) {
	if w.ended {
		w.grown = min(w.grown, buffered)
	}
	if !w.countsReceived {
		buffered = 0
	}
	if due := max(buffered, w.grown); w.memory != nil && due != w.charged {
		w.memory.Charge(due - w.charged)
		w.charged = due
	}
}

func (w *receiveWindow) free() {
	w.grown = 0
	w.charge(0)
}

// read counts n bytes as read, and returns the update to send, or zero.
func (w *receiveWindow) read(n int, now socket.Instant) (update int) {
	if w.roundAt == 0 {
		w.roundAt = now
		w.updatedAt = now
	}
	w.unacked += n
	w.round += n
	if w.round >= w.size/4 {
		w.resize(now.Sub(w.roundAt))
		w.round = 0
		w.roundAt = now
		w.drained = false
	} else if now.Sub(w.updatedAt) < latestUpdate {
		return 0
	}
	update = w.unacked
	w.left += update
	w.unacked = 0
	w.updatedAt = now
	return update
}

func (w *receiveWindow) resize(took time.Duration) {
	change := 0
	if took > slowRead {
		change = -min(w.grown, w.unacked, w.size/2) // what was granted cannot be taken back
	} else if took < quickRead && w.drained && w.memory != nil {
		largest := largestWindow
		if w.held {
			largest = largestHeldWindow
		}
		change = max(min(w.size, largest-w.size), 0)
		if !w.memory.HalfFreeAfter(change) {
			change = 0
		}
	}
	w.size += change
	w.grown += change
	w.unacked += change
}

// creditLocked lets the peer send as much as has been read.
func (s *Stream) creditLocked(n int) {
	if s.open && !s.receiveEnded {
		if update := s.window.read(n, socket.Now()); update > 0 {
			main := s.conn.lanes[0]
			_ = main.framer.WriteWindowUpdate(s.id, uint32(update))
			main.flushLocked(s)
		}
	}
	s.window.charge(s.received.size)
}

func (c *conn) creditConnLocked(n int) {
	c.received += n
	if c.received >= connWindow/4 {
		_ = c.lanes[0].framer.WriteWindowUpdate(0, uint32(c.received))
		c.lanes[0].flushLocked(nil)
		c.received = 0
	}
}
