package wire

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"sync"

	"github.com/valyala/fasthttp"
)

// Malformed is a message that breaks the protocol. Its text never quotes it.
type Malformed string

func (m Malformed) Error() string { return string(m) }

// ErrHeadTooLarge is a head over MaxHead, or with too many fields.
var ErrHeadTooLarge = errors.New("the head is over 64 KiB or 1000 fields")

// The lengths of bodies whose size is not known in advance.
const (
	Chunked    = -1
	UntilClose = -2
)

// head is what requests and responses share. It owns a copy of its bytes, so it
// stays valid while the connection is read further.
type head struct {
	Fields []Field
	// Length is the body's size, Chunked or UntilClose.
	Length int64
	// Close is set if the sender will not use the connection again.
	Close bool

	bytes []byte
}

// read takes the next head off c, and returns its first line.
func (h *head) read(c *Conn) (firstLine []byte, err error) {
	size := blockSize(c.Buffered(), 0)
	for size == 0 {
		searched := len(c.Buffered())
		if searched >= MaxHead {
			return nil, ErrHeadTooLarge
		}
		if err := c.Fill(); errors.Is(err, io.EOF) && searched > 0 {
			return nil, io.ErrUnexpectedEOF
		} else if err != nil {
			return nil, err
		}
		size = blockSize(c.Buffered(), searched)
	}
	if size > MaxHead {
		return nil, ErrHeadTooLarge
	}
	h.bytes = append(h.bytes[:0], c.Buffered()[:size]...)
	c.Discard(size)
	return h.split()
}

func (h *head) split() (firstLine []byte, err error) {
	firstLine, block, err := cutLine(h.bytes)
	if err == nil {
		h.Fields, err = splitFields(h.Fields[:0], block)
	}
	return firstLine, err
}

// Trim frees the memory that an unusually large head took.
func (h *head) Trim() {
	if cap(h.bytes) > smallBuffer || cap(h.Fields) > 64 {
		*h = head{}
	}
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
func (h *head) checkFraming() error {
	var sized, coded bool
	for _, f := range h.Fields {
		sized = sized || f.Role == ContentLength
		coded = coded || f.Role == TransferEncoding
	}
	switch {
	case sized && coded:
		return Malformed("it has both Content-Length and Transfer-Encoding")
	case coded && h.Length != Chunked:
		return errCoding
	}
	return nil
}

const errCoding = Malformed("its Transfer-Encoding is not one HTTP/1.1 chunked coding")

// parser is borrowed for one head, so that a connection does not pay for a
// buffer of the largest head's size.
type parser struct {
	source   bytes.Reader
	buffer   *bufio.Reader
	request  fasthttp.RequestHeader
	response fasthttp.ResponseHeader
}

var parsers = sync.Pool{New: func() any {
	p := &parser{buffer: bufio.NewReaderSize(nil, MaxHead)}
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
		return Malformed("it has more than one Content-Length")
	case errors.Is(err, fasthttp.ErrUnsupportedTransferEncoding):
		return errCoding
	}
	return Malformed("its first line or one of its header fields is invalid, missing or repeated")
}
