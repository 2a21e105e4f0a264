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

	encoder *hpack.Encoder
	out     []byte
	// head and trailers have the strings of the last such block, by position. The encoder needs strings,
	// and most are the same as last time, so they need not be made again.
	head, trailers []hpack.HeaderField
}

func newHPACK() *hpackCodec {
	c := &hpackCodec{}
	c.decoder = hpack.NewDecoder(tableSize, c.block.add)
	c.encoder = hpack.NewEncoder(c)
	return c
}

// Write is for the encoder.
func (c *hpackCodec) Write(p []byte) (int, error) {
	c.out = append(c.out, p...)
	return len(p), nil
}

func (c *hpackCodec) SetTableSize(size uint32) { c.encoder.SetMaxDynamicTableSize(size) }

var (
	methodName    = []byte(":method")
	authorityName = []byte(":authority")
	pathName      = []byte(":path")
)

func (c *hpackCodec) AppendRequest(block []byte, req *message.Request) []byte {
	c.out = block
	c.encode(&c.head, 0, methodName, req.Method)
	_ = c.encoder.WriteField(hpack.HeaderField{Name: ":scheme", Value: "http"}) // Write takes everything
	c.encode(&c.head, 1, authorityName, req.Host)
	c.encode(&c.head, 2, pathName, req.Target)
	position := 3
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
	status := "200"
	if resp.Status != http.StatusOK && !upgraded {
		status = strconv.Itoa(resp.Status)
	}
	_ = c.encoder.WriteField(hpack.HeaderField{Name: ":status", Value: status})
	position := 0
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

// encode writes the field at a position of its block, with the last block's strings if they are the same.
func (c *hpackCodec) encode(last *[]hpack.HeaderField, position int, name, value []byte) {
	const mostRemembered, longestRemembered = 32, 512
	var field hpack.HeaderField
	if position < len(*last) {
		field = (*last)[position]
	}
	if !message.Is(name, field.Name) {
		field.Name = string(bytes.ToLower(name))
	}
	if string(value) != field.Value {
		field.Value = string(value)
	}
	_ = c.encoder.WriteField(field)
	if len(name)+len(value) > longestRemembered {
		field = hpack.HeaderField{}
	}
	if position < len(*last) {
		(*last)[position] = field
	} else if position < mostRemembered {
		*last = append(*last, field)
	}
}
