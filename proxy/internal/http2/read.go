package http2

import (
	"encoding/binary"
	"errors"
	"io"
	"math"

	"golang.org/x/net/http2"

	"rouse/internal/base/tasks"
	"rouse/proxy/internal/message"
	"rouse/proxy/internal/socket"
)

const (
	maxStreamID = math.MaxInt32
	maxWindow   = math.MaxInt32
	// A header block may be this large, in so many frames, so that a head which is only too large
	// can still be told so. Beyond that, the connection is closed.
	maxBlockSize   = 4 * message.MaxHead
	maxBlockFrames = 128
	// maxSettings bounds one frame, since a setting can cost a pass over the streams.
	maxSettings = 32

	// frameBarrier comes on a link's bulk lane before a stream's first frame there. It has the number of
	// bytes that the sender had queued on the main lane, which the receiver deals with before it goes on.
	frameBarrier http2.FrameType = 0xf0
)

const errProtocol = http2.ConnectionError(http2.ErrCodeProtocol)

// headerBlock is a HEADERS frame and the CONTINUATIONs that have followed it so far.
type headerBlock struct {
	text   []byte
	frames int
	ended  bool
}

// readLoop returns when nothing more can be read from the lane.
func (l *lane) readLoop() {
	if l.stopReading(l.readFrames()) {
		_, _ = io.Copy(io.Discard, l) // so that the peer gets the GOAWAY, and not a reset
	}
}

func (l *lane) readFrames() (err error) {
	defer l.conn.recoverPanic()
	err = l.readPreface()
	for err == nil {
		err = l.readFrame()
	}
	return err
}

func (l *lane) readPreface() error {
	if l.conn.server == nil || l != l.conn.lanes[0] {
		return nil
	}
	preface := make([]byte, len(http2.ClientPreface))
	if _, err := io.ReadFull(l, preface); err != nil {
		return err
	}
	if string(preface) != http2.ClientPreface {
		return errProtocol
	}
	return nil
}

// stopReading reports whether the peer was at fault, and has been sent a GOAWAY.
func (l *lane) stopReading(err error) (fault bool) {
	c := l.conn
	c.mu.Lock()
	defer c.unlock()
	l.readEnded = true
	c.readers--
	c.mainRead.Broadcast()
	code, fault := faultCode(err)
	switch {
	case fault && !c.closing:
		c.goAwayLocked(code)
		c.closeLocked(err)
	case errors.Is(err, io.EOF) && c.readers > 0:
		c.deliverBy = socket.Now().Add(c.opts.PingAfter) // the other lane may have more
		c.expireLocked()
	default:
		c.closeLocked(err)
	}
	return fault
}

func faultCode(err error) (code http2.ErrCode, fault bool) {
	switch {
	case errors.Is(err, http2.ErrFrameTooLarge):
		return http2.ErrCodeFrameSize, true
	case errors.Is(err, ErrResetFlood), errors.Is(err, ErrFrameFlood):
		return http2.ErrCodeEnhanceYourCalm, true
	}
	connErr, fault := errors.AsType[http2.ConnectionError](err)
	return http2.ErrCode(connErr), fault
}

func (l *lane) readFrame() error {
	header, err := l.framer.ReadFrameHeader()
	if err != nil {
		return err
	}
	frame, err := l.framer.ReadFrameForHeader(header)
	streamErr, ofStream := errors.AsType[http2.StreamError](err)
	if ofStream && header.Type == http2.FrameHeaders { // HPACK cannot go on without the block
		return errProtocol
	}
	if err != nil && !ofStream {
		return err
	}

	c := l.conn
	c.mu.Lock()
	defer c.unlock()
	l.lastFrameAt = l.arrivedAt
	switch {
	case c.closing:
	case ofStream:
		err = c.onStreamErrorLocked(streamErr)
	default:
		err = l.onFrameLocked(frame)
	}
	l.read += frameHeaderSize + int64(header.Length)
	if len(c.lanes) > 1 {
		c.mainRead.Broadcast()
	}
	if err == nil && !c.opts.BetweenNodes && l.queuedLocked() > floodQueueLimit {
		return ErrFrameFlood
	}
	return err
}

func (l *lane) onFrameLocked(frame http2.Frame) error {
	c := l.conn
	if !c.gotSettings && l == c.lanes[0] && frame.Header().Type != http2.FrameSettings {
		return errProtocol
	}
	switch f := frame.(type) {
	case *http2.DataFrame:
		return c.onDataLocked(f)
	case *http2.HeadersFrame:
		if f.Priority.StreamDep == f.StreamID {
			return errProtocol
		}
		l.block = headerBlock{ended: f.StreamEnded()}
		return l.onFragmentLocked(f.StreamID, f.HeaderBlockFragment(), f.HeadersEnded())
	case *http2.ContinuationFrame:
		return l.onFragmentLocked(f.StreamID, f.HeaderBlockFragment(), f.HeadersEnded())
	}
	if err := c.guard.spendFrame(); err != nil {
		return err
	}
	return l.onControlFrameLocked(frame)
}

func (l *lane) onControlFrameLocked(frame http2.Frame) error {
	c := l.conn
	switch f := frame.(type) {
	case *http2.WindowUpdateFrame:
		return c.onWindowUpdateLocked(f)
	case *http2.RSTStreamFrame:
		return c.onResetLocked(f)
	case *http2.SettingsFrame:
		return c.onSettingsLocked(f)
	case *http2.PingFrame:
		if !f.IsAck() {
			_ = l.framer.WritePing(true, f.Data)
			l.flushLocked(nil)
		}
	case *http2.GoAwayFrame:
		c.onGoAwayLocked(f.LastStreamID)
	case *http2.PriorityFrame:
		if f.StreamDep == f.StreamID {
			return errProtocol
		}
	case *http2.PushPromiseFrame:
		return errProtocol
	case *http2.UnknownFrame:
		if f.Type == frameBarrier && l != c.lanes[0] {
			return c.awaitBarrierLocked(f.Payload())
		}
	}
	return nil
}

// onFragmentLocked takes a piece of a header block. The framer has checked that the pieces are in order.
func (l *lane) onFragmentLocked(id uint32, fragment []byte, last bool) error {
	block := &l.block
	block.frames++
	if block.frames > maxBlockFrames || len(block.text)+len(fragment) > maxBlockSize && !l.conn.opts.BetweenNodes {
		return ErrFrameFlood
	}
	if !last || block.text != nil {
		block.text = append(block.text, fragment...)
		fragment = block.text
	}
	if !last {
		return nil
	}
	block.text = nil
	return l.conn.onHeadersLocked(id, fragment, block.ended)
}

func (c *conn) onHeadersLocked(id uint32, block []byte, ended bool) error {
	s := c.streams[id]
	switch {
	case s == nil && c.server != nil && id > c.lastID && id%2 == 1:
		return c.server.onRequestLocked(id, block, ended)
	case s != nil && !s.headReceived:
		return s.onResponseLocked(block, ended)
	case s != nil && !s.receiveEnded:
		return s.onTrailersLocked(block, ended)
	}
	if err := c.skipBlockLocked(block); err != nil {
		return err
	}
	switch {
	case s != nil:
		return s.rejectLocked(http2.ErrCodeStreamClosed, "a head follows the end of its stream")
	case c.mayBeLateLocked(id):
		return c.guard.spendFrame()
	case c.neverOpenedLocked(id):
		return errProtocol
	}
	return http2.ConnectionError(http2.ErrCodeStreamClosed)
}

// skipBlockLocked decodes a block that nothing wants, to keep the codec in step.
func (c *conn) skipBlockLocked(block []byte) error {
	if err := c.opts.Codec.DecodeTrailers(block, &message.Message{}); !isStreamFault(err) {
		return err
	}
	return nil
}

// isStreamFault reports whether a codec's error concerns one stream alone.
func isStreamFault(err error) bool {
	_, malformed := errors.AsType[message.Malformed](err)
	return malformed || errors.Is(err, message.ErrHeadTooLarge)
}

func (c *conn) neverOpenedLocked(id uint32) bool { return id > c.lastID || id%2 == 0 }

// mayBeLateLocked reports whether the peer could have sent a frame before it knew that the stream was closed.
func (c *conn) mayBeLateLocked(id uint32) bool {
	return !c.neverOpenedLocked(id) && (c.server == nil || c.opts.BetweenNodes || id <= c.lastReset)
}

func (c *conn) onDataLocked(f *http2.DataFrame) error {
	c.creditConnLocked(int(f.Length))
	s := c.streams[f.StreamID]
	if len(f.Data()) == 0 || s == nil && !c.mayBeLateLocked(f.StreamID) {
		if err := c.guard.spendFrame(); err != nil {
			return err
		}
	} else if s != nil {
		c.guard.earnFrames()
	}
	switch {
	case s != nil:
		return s.onDataLocked(f.Data(), int(f.Length), f.StreamEnded())
	case c.neverOpenedLocked(f.StreamID):
		return errProtocol
	case !c.mayBeLateLocked(f.StreamID):
		c.queueResetLocked(c.lanes[0], f.StreamID, http2.ErrCodeStreamClosed)
	}
	return nil
}

func (c *conn) onStreamErrorLocked(err http2.StreamError) error {
	if s := c.streams[err.StreamID]; s != nil {
		return s.rejectLocked(err.Code, "one of its frames is not valid")
	}
	if c.neverOpenedLocked(err.StreamID) {
		return errProtocol
	}
	return c.guard.spendFrame()
}

func (c *conn) onResetLocked(f *http2.RSTStreamFrame) error {
	s := c.streams[f.StreamID]
	switch {
	case s == nil && c.neverOpenedLocked(f.StreamID):
		return errProtocol
	case s == nil:
		return nil
	case c.server == nil && f.ErrCode == http2.ErrCodeRefusedStream && !s.headReceived:
		s.failLocked(message.ErrUnprocessed)
		return nil
	case s.tunnel && s.receiveEnded && f.ErrCode == http2.ErrCodeNo:
		s.stopLocked(io.ErrUnexpectedEOF) // what the peer has sent is whole, and still to be passed on
		return nil
	}
	s.failLocked(io.ErrUnexpectedEOF)
	return c.guard.spendReset(s)
}

func (c *conn) onWindowUpdateLocked(f *http2.WindowUpdateFrame) error {
	if f.StreamID == 0 {
		c.sendWindow += int64(f.Increment)
		if c.sendWindow > maxWindow {
			return http2.ConnectionError(http2.ErrCodeFlowControl)
		}
		for _, l := range c.lanes {
			l.wakeWaitersLocked()
		}
		return nil
	}
	s := c.streams[f.StreamID]
	if s == nil && c.neverOpenedLocked(f.StreamID) {
		return errProtocol
	}
	if s == nil {
		return nil
	}
	s.sendWindow += int64(f.Increment)
	if s.sendWindow > maxWindow {
		return s.rejectLocked(http2.ErrCodeFlowControl, "its window overflows")
	}
	tasks.Signal(s.writable)
	return nil
}

func (c *conn) onSettingsLocked(f *http2.SettingsFrame) error {
	if f.IsAck() {
		return nil
	}
	if f.NumSettings() > maxSettings {
		return ErrFrameFlood
	}
	if err := f.ForeachSetting(c.applySettingLocked); err != nil {
		return err
	}
	if !c.gotSettings && c.firstSettings != nil {
		close(c.firstSettings)
	}
	c.gotSettings = true
	_ = c.lanes[0].framer.WriteSettingsAck()
	c.lanes[0].flushLocked(nil)
	return nil
}

func (c *conn) applySettingLocked(setting http2.Setting) error {
	if err := setting.Valid(); err != nil {
		return err
	}
	switch setting.ID {
	case http2.SettingHeaderTableSize:
		c.opts.Codec.SetTableSize(setting.Val)
	case http2.SettingMaxConcurrentStreams:
		c.peerStreams = int(min(setting.Val, maxStreamID))
	case http2.SettingMaxHeaderListSize:
		c.peerHeadSize = int64(setting.Val)
	case http2.SettingMaxFrameSize:
		c.peerFrame = int(min(setting.Val, largeFrame))
	case http2.SettingInitialWindowSize:
		change := int64(setting.Val) - c.peerWindow
		c.peerWindow = int64(setting.Val)
		for _, s := range c.streams {
			s.sendWindow += change
			if s.sendWindow > maxWindow {
				return http2.ConnectionError(http2.ErrCodeFlowControl)
			}
			tasks.Signal(s.writable)
		}
	default:
	}
	return nil
}

// onGoAwayLocked fails the streams that a server will not serve. A client's GOAWAY concerns no stream.
func (c *conn) onGoAwayLocked(lastServed uint32) {
	if c.server != nil {
		return
	}
	c.refusing = true
	for id, s := range c.streams {
		if id > lastServed && !s.headReceived {
			s.failLocked(message.ErrUnprocessed)
		}
	}
	c.drainLocked()
}

// awaitBarrierLocked waits for the main lane, whose reader never waits for this one.
func (c *conn) awaitBarrierLocked(payload []byte) error {
	if len(payload) != 8 {
		return http2.ConnectionError(http2.ErrCodeFrameSize)
	}
	for main := c.lanes[0]; main.read < int64(binary.BigEndian.Uint64(payload)); c.mainRead.Wait() {
		if main.readEnded || c.closing {
			return io.ErrUnexpectedEOF
		}
	}
	return nil
}
