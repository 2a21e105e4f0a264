package http2

import (
	"encoding/binary"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/http2"

	"rouse/internal/base/tasks"
	"rouse/proxy/internal/socket"
)

const (
	frameHeaderSize = 9
	// largeFrame is the largest frame that is ever sent, and what another node may send.
	largeFrame = 64 << 10

	// A lane's queue takes large bodies up to bulkQueueLimit, and heads and small bodies up to smallQueueLimit. Only
	// control frames go beyond that, and a peer that asks for them up to floodQueueLimit without reading is closed.
	bulkQueueLimit  = 64 << 10
	smallQueueLimit = 256 << 10
	floodQueueLimit = 512 << 10
	// unsentLimit is how much the kernel may queue behind that.
	unsentLimit = 128 << 10
)

// queues has the buffers in which frames gather. An idle connection holds none.
var queues = sync.Pool{New: func() any { return new([]byte) }}

// lane is one socket of a connection, with its queue of frames to send. Only a link has two.
type lane struct {
	conn   *conn
	socket *socket.Conn
	// framer reads from the socket, and writes to the queue.
	framer *http2.Framer

	// These belong to the reader. block gathers a header block that spans frames.
	block     headerBlock
	arrivedAt socket.Instant

	// The connection's lock guards the rest.
	queue *[]byte
	// waiters are the streams that wait for room in the queue or in the connection's window, in turn.
	waiters []*Stream
	writer  writerState
	// wake resumes the parked writer. Closing it ends that writer, and the next one gets another.
	wake chan struct{}
	// writingHere is set while writeHereLocked has the socket.
	writingHere bool
	// shared is set if streams other than those in the queue may be about to add to it.
	shared bool
	writes int
	// taken and read count the bytes of frames that the writer has taken, and that the reader has dealt with.
	taken, read           int64
	readEnded             bool
	lastFrameAt, pingedAt socket.Instant
}

type writerState uint8

const (
	noWriter writerState = iota
	writerRuns
	writerParked
	writerDone
)

func newLane(c *conn, s *socket.Conn) *lane {
	l := &lane{conn: c, socket: s, arrivedAt: c.idleSince, lastFrameAt: c.idleSince, pingedAt: c.idleSince}
	l.framer = http2.NewFramer(l, l)
	l.framer.SetReuseFrames()
	l.framer.SetMaxReadFrameSize(defaultFrame)
	if c.opts.BetweenNodes {
		l.framer.SetMaxReadFrameSize(largeFrame)
	}
	s.SetWatch(socket.Watch{})
	s.UseSmallReads()
	s.LimitUnsent(unsentLimit)
	return l
}

// Read lets the framer read from the socket.
func (l *lane) Read(p []byte) (int, error) {
	if len(l.socket.Buffered()) == 0 {
		if err := l.socket.Fill(); err != nil {
			return 0, err
		}
		l.arrivedAt = socket.Now()
	}
	n := copy(p, l.socket.Buffered())
	l.socket.Discard(n)
	return n, nil
}

// Write lets the framer add to the queue. The caller holds the connection's lock.
func (l *lane) Write(p []byte) (int, error) {
	queue := l.queueLocked()
	*queue = append(*queue, p...)
	return len(p), nil
}

func (l *lane) queueLocked() *[]byte {
	if l.queue == nil {
		l.queue = queues.Get().(*[]byte)
	}
	return l.queue
}

func (l *lane) queuedLocked() int {
	if l.queue == nil {
		return 0
	}
	return len(*l.queue)
}

// appendFrameHeader is for frames with large payloads. The framer would copy those twice, and
// keep a buffer of their size for as long as the connection idles.
func appendFrameHeader(queue []byte, length int, kind http2.FrameType, flags http2.Flags, id uint32) []byte {
	queue = append(queue, byte(length>>16), byte(length>>8), byte(length), byte(kind), byte(flags))
	return binary.BigEndian.AppendUint32(queue, id)
}

// flushLocked arranges for the queue to be sent. by is the stream that asks for that, or nil.
func (l *lane) flushLocked(by *Stream) {
	if l.queuedLocked() == 0 {
		return
	}
	others := len(l.conn.streams)
	if by != nil && by.open {
		others--
	}
	l.shared = others > 0
	l.startWriterLocked()
}

// writeHereLocked is flushLocked for a goroutine that has nothing else to do. If the lane's writer is
// idle, this goroutine sends the queue itself, which saves waking the writer.
func (l *lane) writeHereLocked() {
	if l.queuedLocked() == 0 || l.writingHere || l.writer == writerRuns || l.writer == writerDone {
		return
	}
	l.writingHere = true
	l.shared = false
	err := l.writeLocked()
	l.writingHere = false
	if err != nil {
		l.conn.expireLocked()
	}
	if l.queuedLocked() > 0 || l.conn.closing {
		l.startWriterLocked()
	}
}

func (l *lane) startWriterLocked() {
	if l.writingHere {
		return
	}
	switch l.writer {
	case noWriter:
		l.writer = writerRuns
		l.conn.work.Go(l.writeLoop)
	case writerParked:
		l.writer = writerRuns
		l.wake <- struct{}{}
	case writerRuns, writerDone:
	}
}

func (l *lane) unparkLocked() {
	l.writes = 0
	if l.writer == writerParked {
		l.writer = noWriter
		close(l.wake)
		l.wake = nil
	}
}

// writeLoop sends the queue until it is empty. It ends a closing connection's output.
func (l *lane) writeLoop() {
	defer l.conn.recoverPanic()
	for {
		wake, done := l.writeAll()
		if done {
			l.socket.CloseWrite()
		}
		if wake == nil {
			return
		}
		if _, resumed := <-wake; !resumed {
			return
		}
	}
}

// writeAll returns where the writer is to park, or nil if it is to end. done is set if nothing more will be sent.
func (l *lane) writeAll() (wake <-chan struct{}, done bool) {
	c := l.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	var err error
	for l.queuedLocked() > 0 && err == nil {
		err = l.writeLocked()
	}
	switch {
	case err != nil || c.closing:
		c.expireLocked() // after a failed write, the reader may yet find the peer's last frames
		l.writer = writerDone
		return nil, true
	case l.writes < busyCount:
		l.writer = noWriter
		return nil, false
	}
	l.writer = writerParked
	c.parkedLocked()
	if l.wake == nil {
		l.wake = make(chan struct{}, 1)
	}
	return l.wake, false
}

// writeLocked sends the queue in one write, and gives the lock up meanwhile.
func (l *lane) writeLocked() error {
	c := l.conn
	if l.shared && l.queuedLocked() < bulkQueueLimit {
		// The streams that are ready to run add their frames first. With none, this costs no wait.
		c.mu.Unlock()
		runtime.Gosched()
		c.mu.Lock()
	}
	batch := l.queue
	l.queue = nil
	l.taken += int64(len(*batch))
	l.writes++
	l.wakeWaitersLocked()
	c.mu.Unlock()
	defer c.mu.Lock()
	err := l.socket.Send(*batch)
	*batch = (*batch)[:0]
	queues.Put(batch)
	return err
}

// wakeWaitersLocked wakes the stream whose turn it is, and those that need no turn.
func (l *lane) wakeWaitersLocked() {
	for i, s := range l.waiters {
		if i == 0 || s.small {
			tasks.Signal(s.writable)
		}
	}
}

func (l *lane) wakeAllLocked() {
	for _, s := range l.waiters {
		tasks.Signal(s.writable)
	}
}

func (l *lane) addWaiterLocked(s *Stream) {
	if !s.isWaiter {
		s.isWaiter = true
		l.waiters = append(l.waiters, s)
	}
}

func (l *lane) removeWaiterLocked(s *Stream) {
	if !s.isWaiter {
		return
	}
	s.isWaiter = false
	i := slices.Index(l.waiters, s)
	l.waiters = slices.Delete(l.waiters, i, i+1)
	if i == 0 && len(l.waiters) > 0 {
		tasks.Signal(l.waiters[0].writable)
	}
}

// deliveringLocked reports whether frames that matter are still on the lane: to the peer, more than the
// few bytes that end a connection, or from it, those of streams that are making progress.
func (l *lane) deliveringLocked() bool {
	const goodbye, longestStall = 128, 3 * time.Second
	if !l.conn.closing {
		return len(l.conn.streams) > 0 && !l.readEnded && socket.Now().Sub(l.lastFrameAt) < longestStall
	}
	return l.writer != writerDone || l.socket.Unacknowledged() > goodbye
}

// keepAliveLocked pings a peer that is silent, and reports false if the last ping had no effect.
func (l *lane) keepAliveLocked(now socket.Instant) bool {
	pingAfter := l.conn.opts.PingAfter
	if pingAfter == 0 || now.Sub(max(l.lastFrameAt, l.pingedAt)) < pingAfter {
		return true
	}
	if l.pingedAt > l.lastFrameAt {
		return false
	}
	l.pingedAt = now
	_ = l.framer.WritePing(false, [8]byte{})
	l.flushLocked(nil)
	return true
}
