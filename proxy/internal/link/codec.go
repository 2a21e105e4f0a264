package link

import (
	"bytes"
	"encoding/binary"
	"errors"

	"rouse/proxy/internal/message"
)

// maxItemText bounds a block once it is decoded. Going beyond it ends the link for all requests, so
// no head within message.MaxHead may: its host stands in it three times, and a replay adds a field.
const maxItemText = 8 * message.MaxHead

// The flags of a block.
const (
	flagTrailers = 1 << iota
	flagUpgrade
	flagClose
)

var errBadBlock = errors.New("a block on the link cannot be decoded")

const errBadHead = message.Malformed("its head on the link is not valid")

// codec is the http2.Codec of a multiplexed link. Unlike HPACK it keeps the spelling of names and a
// response's reason, and needs no hashing. Numbers are varints.
//
//	block      flags, the body's length + 1, the status or 0, and items to the end
//	item       0 if it is the same as at its position in the last head, or else its size + 1 and its bytes
//	request    the items are method, target and host, and then a name and a value for each field
//	response   the reason, and then the fields
//	trailers   the fields, with no item left out
//
// Only heads refer to the last, since they all take the main lane and so arrive in order. Trailers may take either.
// Most items repeat, and a write that fits one packet is far cheaper in the mesh than one that needs three.
type codec struct {
	// sent and received are the last heads, and trailers the block of trailers that is being dealt with.
	sent, received, trailers items
	// next is where a block is gathered, before it changes places with the last.
	next items
}

// items holds the texts of one block, one after another.
type items struct {
	text []byte
	ends []int
}

func (t *items) add(item []byte) {
	t.text = append(t.text, item...)
	t.ends = append(t.ends, len(t.text))
}

// at returns the item at a position, from text or a copy of it.
func (t *items) at(text []byte, i int) []byte {
	start := 0
	if i > 0 {
		start = t.ends[i-1]
	}
	return text[start:t.ends[i]:t.ends[i]]
}

// lastFor returns the items that a block with these flags may refer to, and then replaces.
func (c *codec) lastFor(flags byte, head *items) *items {
	if flags&flagTrailers == 0 {
		return head
	}
	c.trailers.ends = c.trailers.ends[:0]
	return &c.trailers
}

// finish makes the block that was just gathered the one that the next block may refer to.
func (c *codec) finish(last *items) {
	spare := items{last.text[:0], last.ends[:0]}
	*last = c.next
	c.next = spare
}

func (*codec) SetTableSize(uint32) {}
func (*codec) Trim()               {}

func (c *codec) AppendRequest(block []byte, req *message.Request) []byte {
	var flags byte
	if req.Upgrade {
		flags = flagUpgrade
	}
	return c.appendBlock(block, flags, 0, &req.Message, req.Method, req.Target, req.Host)
}

func (c *codec) AppendResponse(block []byte, resp *message.Response) []byte {
	var flags byte
	if resp.Close {
		flags = flagClose
	}
	return c.appendBlock(block, flags, resp.Status, &resp.Message, resp.Reason)
}

func (c *codec) AppendTrailers(block []byte, trailers []message.Field) []byte {
	return c.appendBlock(block, flagTrailers, 0, &message.Message{Fields: trailers})
}

func (c *codec) appendBlock(block []byte, flags byte, status int, m *message.Message, first ...[]byte) []byte {
	last := c.lastFor(flags, &c.sent)
	block = binary.AppendUvarint(append(block, flags), uint64(m.Length+1))
	block = binary.AppendUvarint(block, uint64(status))
	for _, item := range first {
		block = c.appendItem(block, last, item)
	}
	for i := range m.Fields {
		block = c.appendItem(c.appendItem(block, last, m.Fields[i].Name), last, m.Fields[i].Value)
	}
	c.finish(last)
	return block
}

func (c *codec) appendItem(block []byte, last *items, item []byte) []byte {
	position := len(c.next.ends)
	c.next.add(item)
	if position < len(last.ends) && bytes.Equal(item, last.at(last.text, position)) {
		return append(block, 0)
	}
	return append(binary.AppendUvarint(block, uint64(len(item)+1)), item...)
}

func (c *codec) DecodeRequest(block []byte, req *message.Request, ended bool) error {
	flags, _, err := c.decode(block, &req.Message, &req.Method, &req.Target, &req.Host)
	if err != nil {
		return err
	}
	req.Upgrade = flags&flagUpgrade != 0
	if !message.IsToken(req.Method) || !message.IsTarget(req.Target) || !message.IsText(req.Host) || ended && req.Length > 0 {
		return errBadHead
	}
	return nil
}

func (c *codec) DecodeResponse(block []byte, resp *message.Response, _ bool) error {
	flags, status, err := c.decode(block, &resp.Message, &resp.Reason)
	if err != nil {
		return err
	}
	resp.Status = int(status)
	resp.Close = flags&flagClose != 0
	if status < 100 || status > 999 || !message.IsText(resp.Reason) {
		return errBadHead
	}
	return nil
}

func (c *codec) DecodeTrailers(block []byte, trailers *message.Message) error {
	_, _, err := c.decode(block, trailers)
	return err
}

// decode gives a block's first items to first, and the rest to m as its fields. It validates the
// fields again, since they may be passed on as lines of HTTP/1.1.
func (c *codec) decode(block []byte, m *message.Message, first ...*[]byte) (flags byte, status int64, err error) {
	if len(block) == 0 {
		return 0, 0, errBadBlock
	}
	flags = block[0]
	length, block := cutNumber(block[1:])
	status, block = cutNumber(block)
	got := c.lastFor(flags, &c.received)
	if length < 0 || status < 0 || !c.gather(block, got) {
		return 0, 0, errBadBlock
	}
	c.finish(got)
	if len(got.ends) < len(first) || (len(got.ends)-len(first))%2 != 0 {
		return 0, 0, errBadHead
	}
	m.Length = length - 1
	text := m.Keep(got.text)
	for i, item := range first {
		*item = got.at(text, i)
	}
	for i := len(first); i < len(got.ends); i += 2 {
		name := got.at(text, i)
		value := got.at(text, i+1)
		if !message.IsToken(name) || !message.IsText(value) {
			return 0, 0, errBadHead
		}
		m.Fields = append(m.Fields, message.Field{Name: name, Value: value, Role: message.RoleOf(name)})
	}
	return flags, status, nil
}

// gather reads items into next, and reports whether they are all valid.
func (c *codec) gather(block []byte, last *items) bool {
	for position := 0; len(block) > 0; position++ {
		var size int64
		size, block = cutNumber(block)
		switch {
		case size == 0 && position < len(last.ends):
			c.next.add(last.at(last.text, position))
		case size > 0 && size-1 <= int64(len(block)):
			c.next.add(block[:size-1])
			block = block[size-1:]
		default:
			return false
		}
		if len(c.next.text) > maxItemText {
			return false
		}
	}
	return true
}

// cutNumber returns a negative number if the block does not begin with a valid one.
func cutNumber(block []byte) (n int64, rest []byte) {
	if len(block) > 0 && block[0] < 0x80 {
		return int64(block[0]), block[1:]
	}
	number, size := binary.Uvarint(block)
	if size <= 0 {
		return -1, nil
	}
	return int64(number), block[size:]
}
