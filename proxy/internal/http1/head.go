// Package http1 is HTTP/1.1 and 1.0 for a proxy, to clients and to upstreams. fasthttp's
// parsers judge each head that is not plain. The fields are then passed on from the original
// bytes, in their order and spelling, which fasthttp's own types do not keep.
package http1

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"sync"

	"github.com/valyala/fasthttp"

	"rouse/proxy/internal/message"
	"rouse/proxy/internal/socket"
)

// untilClose is the length of a response's body that only the end of the connection ends.
// A chunked one is message.Unsized.
const untilClose = -2

// readHead takes the next head off c. It returns a copy that m keeps, so the head stays
// valid while the connection is read further.
func readHead(c *socket.Conn, m *message.Message) (text []byte, err error) {
	size := blockSize(c.Buffered(), 0)
	for size == 0 {
		searched := len(c.Buffered())
		if searched >= message.MaxHead {
			return nil, message.ErrHeadTooLarge
		}
		if err := c.Fill(); errors.Is(err, io.EOF) && searched > 0 {
			return nil, io.ErrUnexpectedEOF
		} else if err != nil {
			return nil, err
		}
		size = blockSize(c.Buffered(), searched)
	}
	if size > message.MaxHead {
		return nil, message.ErrHeadTooLarge
	}
	text = m.Keep(c.Buffered()[:size])
	c.Discard(size)
	return text, nil
}

// splitHead gives m the fields of a head, and returns its first line.
func splitHead(text []byte, m *message.Message) (firstLine []byte, err error) {
	firstLine, block, err := cutLine(text)
	if err == nil {
		m.Fields, err = splitFields(m.Fields[:0], block)
	}
	return firstLine, err
}

// blockSize returns the size of b up to and including the empty line after its
// first line, or zero. The first searched bytes are known to hold no such end.
func blockSize(b []byte, searched int) int {
	for at := max(searched-2, 0); ; {
		next := bytes.IndexByte(b[at:], '\n')
		if next < 0 {
			return 0
		}
		at += next + 1
		if at < len(b) && b[at] == '\n' {
			return at + 1
		}
		if at+1 < len(b) && b[at] == '\r' && b[at+1] == '\n' {
			return at + 2
		}
	}
}

// checkFraming refuses a body whose end two parsers could place differently.
func checkFraming(m *message.Message) error {
	var sized, coded bool
	for _, f := range m.Fields {
		sized = sized || f.Role == message.ContentLength
		coded = coded || f.Role == message.TransferEncoding
	}
	switch {
	case sized && coded:
		return message.Malformed("it has both Content-Length and Transfer-Encoding")
	case coded && m.Length != message.Unsized:
		return errCoding
	}
	return nil
}

const errCoding = message.Malformed("its Transfer-Encoding is not one HTTP/1.1 chunked coding")

// parser is borrowed for one head, so that a connection does not pay for a
// buffer of the largest head's size.
type parser struct {
	source   bytes.Reader
	buffer   *bufio.Reader
	request  fasthttp.RequestHeader
	response fasthttp.ResponseHeader
}

var parsers = sync.Pool{New: func() any {
	p := &parser{buffer: bufio.NewReaderSize(nil, message.MaxHead)}
	p.request.DisableNormalizing()
	p.response.DisableNormalizing()
	return p
}}

func borrowParser(head []byte) *parser {
	p := parsers.Get().(*parser)
	p.source.Reset(head)
	p.buffer.Reset(&p.source)
	return p
}

// explain replaces fasthttp's errors, which quote the message.
func explain(err error) error {
	switch {
	case errors.Is(err, fasthttp.ErrDuplicateContentLength):
		return message.Malformed("it has more than one Content-Length")
	case errors.Is(err, fasthttp.ErrUnsupportedTransferEncoding):
		return errCoding
	}
	return message.Malformed("its first line or one of its header fields is invalid, missing or repeated")
}
