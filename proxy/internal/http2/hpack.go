package http2

import (
	"bytes"
	"net/http"
	"strconv"

	"golang.org/x/net/http2/hpack"

	"rouse/proxy/internal/message"
)

const tableSize = 4096

// hpackCodec is the Codec of HTTP/2 itself.
type hpackCodec struct {
	decoder *hpack.Decoder
	block   decodedBlock

	// encoder is made when it is needed. A new one is always in step with the peer, since it refers only
	// to entries that it has added itself. shrunk is set once the peer has asked for a smaller table,
	// which only the present encoder knows of.
	encoder *hpack.Encoder
	shrunk  bool
	out     []byte
	// head and trailers have the fields of the last such block, by position. Most are the same as last
	// time, and then need neither new strings nor a search of the encoder's table.
	head, trailers []sentField
	// tableVersion changes whenever the encoder's table may have.
	tableVersion uint64
}

// sentField is a field as it was last sent.
type sentField struct {
	name, value string
	// index, unless it is zero, is the one byte that stands for the field in the table of that version.
	index        byte
	tableVersion uint64
}

func newHPACK() *hpackCodec {
	c := &hpackCodec{}
	c.decoder = hpack.NewDecoder(tableSize, c.block.add)
	return c
}

func (c *hpackCodec) needEncoder() *hpack.Encoder {
	if c.encoder == nil {
		c.encoder = hpack.NewEncoder(c)
	}
	return c.encoder
}

func (c *hpackCodec) Trim() {
	if !c.shrunk {
		c.encoder = nil
		c.head = nil
		c.trailers = nil
	}
}

// Write is for the encoder.
func (c *hpackCodec) Write(p []byte) (int, error) {
	c.out = append(c.out, p...)
	return len(p), nil
}

func (c *hpackCodec) SetTableSize(size uint32) {
	c.shrunk = c.shrunk || size < tableSize
	if c.shrunk {
		c.needEncoder().SetMaxDynamicTableSize(size)
		c.tableVersion++
	}
}

var (
	methodName    = []byte(":method")
	authorityName = []byte(":authority")
	schemeName    = []byte(":scheme")
	statusName    = []byte(":status")
	clearScheme   = []byte("http")
	pathName      = []byte(":path")
)

func (c *hpackCodec) AppendRequest(block []byte, req *message.Request) []byte {
	c.out = block
	c.encode(&c.head, 0, methodName, req.Method)
	c.encode(&c.head, 1, schemeName, clearScheme)
	c.encode(&c.head, 2, authorityName, req.Host)
	c.encode(&c.head, 3, pathName, req.Target)
	position := 4
	for _, f := range req.Fields {
		if f.Role == message.EndToEnd || f.Role == message.ContentLength || f.Role == message.TE {
			c.encode(&c.head, position, f.Name, f.Value)
			position++
		}
	}
	return c.takeOutput()
}

// AppendResponse turns the 101 that accepts a WebSocket into the 200 of RFC 8441.
func (c *hpackCodec) AppendResponse(block []byte, resp *message.Response) []byte {
	c.out = block
	upgraded := resp.Status == http.StatusSwitchingProtocols
	status := resp.Status
	if upgraded {
		status = http.StatusOK
	}
	var digits [3]byte
	c.encode(&c.head, 0, statusName, strconv.AppendInt(digits[:0], int64(status), 10))
	position := 1
	for _, f := range resp.Fields {
		passes := f.Role == message.EndToEnd || f.Role == message.Host || f.Role == message.ContentLength && resp.Status >= http.StatusOK
		if passes && (!upgraded || !message.Is(f.Name, "sec-websocket-accept")) {
			c.encode(&c.head, position, f.Name, f.Value)
			position++
		}
	}
	return c.takeOutput()
}

func (c *hpackCodec) AppendTrailers(block []byte, trailers []message.Field) []byte {
	c.out = block
	for position, f := range trailers {
		c.encode(&c.trailers, position, f.Name, f.Value)
	}
	return c.takeOutput()
}

func (c *hpackCodec) takeOutput() []byte {
	out := c.out
	c.out = nil
	return out
}

// encode writes the field at a position of its block.
func (c *hpackCodec) encode(last *[]sentField, position int, name, value []byte) {
	const mostRemembered, longestRemembered = 32, 512
	if position == len(*last) && position < mostRemembered {
		*last = append(*last, sentField{})
	}
	field := &sentField{}
	if position < len(*last) && len(name)+len(value) <= longestRemembered {
		field = &(*last)[position]
	}
	if !message.Is(name, field.name) {
		field.name = string(bytes.ToLower(name))
		field.index = 0
	}
	if string(value) != field.value {
		field.value = string(value)
		field.index = 0
	}
	if field.index != 0 && field.tableVersion == c.tableVersion {
		c.out = append(c.out, field.index)
		return
	}
	start := len(c.out)
	_ = c.needEncoder().WriteField(hpack.HeaderField{Name: field.name, Value: field.value}) // Write takes everything
	if len(c.out) == start+1 {                                                              // only a reference to the table is so short
		field.index = c.out[start]
		field.tableVersion = c.tableVersion
	} else {
		c.tableVersion++
	}
}
