package h2client

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// acknowledgeAt is small beside Window, so that nearly all of that can be in flight.
const acknowledgeAt = Window / 32

// Next waits for a stream to end, and returns it.
func (c *Conn) Next() (*Stream, error) {
	for {
		ended, err := c.readFrame()
		if err != nil {
			return nil, err
		}
		if ended != nil {
			delete(c.streams, ended.id)
			return ended, nil
		}
	}
}

// readFrame handles one frame, and returns the stream that the frame ended, if any.
func (c *Conn) readFrame() (ended *Stream, err error) {
	frame, err := c.framer.ReadFrame()
	if err != nil {
		return nil, err
	}
	switch f := frame.(type) {
	case *http2.DataFrame:
		return c.handleData(f)
	case *http2.HeadersFrame:
		return c.handleHeaders(f)
	case *http2.ContinuationFrame: // the framer has checked that it follows its HEADERS
		return c.decode(f.HeaderBlockFragment(), f.HeadersEnded())
	case *http2.WindowUpdateFrame:
		return nil, c.handleWindowUpdate(f)
	case *http2.SettingsFrame:
		return nil, c.handleSettings(f)
	case *http2.PingFrame:
		return nil, c.handlePing(f)
	case *http2.RSTStreamFrame:
		return nil, c.handleReset(f)
	case *http2.GoAwayFrame:
		return nil, fmt.Errorf("the server sent GOAWAY with %s", f.ErrCode)
	}
	return nil, nil
}

func (c *Conn) handleData(f *http2.DataFrame) (ended *Stream, err error) {
	s := c.streams[f.StreamID]
	if s == nil || !s.hasHead {
		return nil, fmt.Errorf("the server sent DATA on stream %d, which has no response under way", f.StreamID)
	}
	if _, err := s.Sink.Write(f.Data()); err != nil {
		return nil, err
	}
	c.unacknowledged += int(f.Length)
	s.unacknowledged += int(f.Length)
	if f.StreamEnded() {
		return s, c.acknowledge(0, &c.unacknowledged)
	}
	return nil, errors.Join(c.acknowledge(0, &c.unacknowledged), c.acknowledge(s.id, &s.unacknowledged))
}

func (c *Conn) acknowledge(streamID uint32, received *int) error {
	if *received < acknowledgeAt {
		return nil
	}
	increment := uint32(*received)
	*received = 0
	return c.framer.WriteWindowUpdate(streamID, increment)
}

func (c *Conn) handleHeaders(f *http2.HeadersFrame) (ended *Stream, err error) {
	c.decoding = c.streams[f.StreamID]
	if c.decoding == nil {
		return nil, fmt.Errorf("the server sent HEADERS on stream %d, which is not open", f.StreamID)
	}
	c.decoding.ending = f.StreamEnded()
	return c.decode(f.HeaderBlockFragment(), f.HeadersEnded())
}

func (c *Conn) decode(fragment []byte, last bool) (ended *Stream, err error) {
	if _, err := c.decoder.Write(fragment); err != nil || !last {
		return nil, err
	}
	s := c.decoding
	s.hasHead = !strings.HasPrefix(s.Status, "1") // another head follows an interim response
	if err := c.decoder.Close(); err != nil || !s.ending {
		return nil, err
	}
	return s, nil
}

func (s *Stream) noteField(field hpack.HeaderField) {
	switch {
	case field.Name == ":status" && !s.hasHead:
		s.Status = field.Value
	case field.Name == "grpc-status" && s.ending:
		s.GRPCStatus = field.Value
	}
}

func (c *Conn) handleWindowUpdate(f *http2.WindowUpdateFrame) error {
	if f.StreamID == 0 {
		c.sendWindow += int(f.Increment)
		return c.resumeBodies()
	}
	s := c.streams[f.StreamID]
	if s == nil {
		return nil
	}
	s.sendWindow += int(f.Increment)
	return c.sendBody(s)
}

func (c *Conn) handleSettings(f *http2.SettingsFrame) error {
	if f.IsAck() {
		return nil
	}
	c.hasSettings = true
	if size, found := f.Value(http2.SettingHeaderTableSize); found {
		c.encoder.SetMaxDynamicTableSize(size)
	}
	if window, found := f.Value(http2.SettingInitialWindowSize); found {
		for _, s := range c.streams {
			s.sendWindow += int(window) - c.streamWindow
		}
		c.streamWindow = int(window)
	}
	if err := c.framer.WriteSettingsAck(); err != nil {
		return err
	}
	return c.resumeBodies()
}

func (c *Conn) handlePing(f *http2.PingFrame) error {
	if f.IsAck() {
		c.awaitsPong = false
		return nil
	}
	return c.framer.WritePing(true, f.Data)
}

// handleReset ignores the reset of a stream whose response is complete, which servers may send.
func (c *Conn) handleReset(f *http2.RSTStreamFrame) error {
	if c.streams[f.StreamID] == nil {
		return nil
	}
	return fmt.Errorf("the server reset a stream with %s", f.ErrCode)
}
