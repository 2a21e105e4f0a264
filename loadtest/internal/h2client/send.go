package h2client

import (
	"encoding/binary"
	"fmt"
	"io"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// flushAt bounds the frames that a large body gathers for one write.
const flushAt = 256 << 10

// Request is what a stream sends. Its fields have to fit into one frame.
type Request struct {
	Method, Path string
	Fields       []hpack.HeaderField
	// Body has BodySize bytes, and may be nil if that is zero.
	Body     io.Reader
	BodySize int
}

// Stream is a request and its response. Once it has ended, it can be started again.
type Stream struct {
	Request
	// Sink gets the response's body.
	Sink io.Writer
	// Status is the response's, and GRPCStatus is its grpc-status trailer, if it has one.
	Status, GRPCStatus string

	id uint32
	// unsent counts the bytes of Body that are left.
	unsent, sendWindow int
	// unacknowledged counts the bytes received since the stream's last WINDOW_UPDATE.
	unacknowledged int
	// hasHead is set once the response's head is complete, and ending by END_STREAM on a header block.
	hasHead, ending bool
}

// Do sends a request and waits for all of its response. No other stream may be open.
func (c *Conn) Do(s *Stream) error {
	if err := c.Start(s); err != nil {
		return err
	}
	_, err := c.Next()
	return err
}

// Start opens a stream. The request may not leave until Next is called.
func (c *Conn) Start(s *Stream) error {
	*s = Stream{Request: s.Request, Sink: s.Sink, id: c.nextID, unsent: s.BodySize, sendWindow: c.streamWindow}
	c.nextID += 2
	c.streams[s.id] = s
	c.encodeHead(&s.Request)
	err := c.framer.WriteHeaders(http2.HeadersFrameParam{
		StreamID:      s.id,
		BlockFragment: c.block.Bytes(),
		EndHeaders:    true,
		EndStream:     s.unsent == 0,
	})
	if err != nil {
		return err
	}
	return c.sendBody(s)
}

func (c *Conn) encodeHead(r *Request) {
	c.block.Reset()
	c.encodeField(hpack.HeaderField{Name: ":method", Value: r.Method})
	c.encodeField(hpack.HeaderField{Name: ":scheme", Value: "https"})
	c.encodeField(hpack.HeaderField{Name: ":authority", Value: c.authority})
	c.block.Write(appendPath(c.block.AvailableBuffer(), r.Path))
	for _, field := range r.Fields {
		c.encodeField(field)
	}
}

func (c *Conn) encodeField(field hpack.HeaderField) {
	_ = c.encoder.WriteField(field) // a bytes.Buffer takes every write
}

// appendPath encodes :path as a literal without indexing (RFC 7541, 6.2.2), as browsers and
// h2load do. hpack.Encoder would index it, and ever new paths would evict the other fields.
func appendPath(block []byte, path string) []byte {
	const pathIndex, huffman, longestInPrefix = 4, 0x80, 127
	length := hpack.HuffmanEncodeLength(path)
	block = append(block, pathIndex, huffman|byte(min(length, longestInPrefix)))
	if length >= longestInPrefix {
		block = binary.AppendUvarint(block, length-longestInPrefix)
	}
	return hpack.AppendHuffmanString(block, path)
}

// sendBody sends as much as the server's windows allow.
func (c *Conn) sendBody(s *Stream) error {
	for {
		size := min(s.unsent, s.sendWindow, c.sendWindow, frameSize)
		if size <= 0 {
			return nil
		}
		if len(c.chunk) < size {
			c.chunk = make([]byte, size)
		}
		if _, err := io.ReadFull(s.Body, c.chunk[:size]); err != nil {
			return fmt.Errorf("read the request's body: %w", err)
		}
		s.unsent -= size
		s.sendWindow -= size
		c.sendWindow -= size
		err := c.framer.WriteData(s.id, s.unsent == 0, c.chunk[:size])
		if err == nil && c.unsent.Len() >= flushAt {
			err = c.flush()
		}
		if err != nil {
			return err
		}
	}
}

// resumeBodies follows any growth of a send window.
func (c *Conn) resumeBodies() error {
	for _, s := range c.streams {
		if err := c.sendBody(s); err != nil {
			return err
		}
	}
	return nil
}
