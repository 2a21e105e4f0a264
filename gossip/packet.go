package gossip

import (
	"errors"
	"io"
	"net/netip"

	"github.com/hashicorp/go-msgpack/v2/codec"

	"rouse/gossip/internal/hostlog"
	"rouse/gossip/internal/shared"
	"rouse/internal/peer"
)

// A datagram, and the answer to a pull, is a version byte and then MessagePack. A node skips
// the fields that its version of Rouse does not know.
const wireVersion = 1

var msgpack = &codec.MsgpackHandle{WriteExt: true}

// packet is one datagram: a ping, a pong, or changes.
type packet struct {
	From string         `codec:"f"`
	Addr netip.AddrPort `codec:"a"`

	Rumours []hostlog.Rumour `codec:"r,omitempty"`
	// Positions and Shared announce what the sender has, so that a node that lacks it can pull it.
	Positions []hostlog.Position `codec:"m,omitempty"`
	Shared    shared.Clock       `codec:"s,omitempty"`

	// Ping is a reading of the sender's clock. The answer returns that reading as Pong, with the
	// Checksum of the answering node's records.
	Ping     int64  `codec:"i,omitempty"`
	Pong     int64  `codec:"o,omitempty"`
	Checksum uint64 `codec:"u,omitempty"`
}

func (p *packet) sender() peer.Target { return peer.Target{Name: p.From, Addr: p.Addr} }

func (c *Cluster) encode(p packet) []byte {
	p.From = c.self.Name
	p.Addr = c.self.Addr
	var body []byte
	codec.NewEncoderBytes(&body, msgpack).MustEncode(&p) // no field can fail
	return append([]byte{wireVersion}, body...)
}

var errWireVersion = errors.New("it is in a format that this release does not read")

func decodePacket(datagram []byte) (p packet, err error) {
	if len(datagram) == 0 || datagram[0] != wireVersion {
		return p, errWireVersion
	}
	err = codec.NewDecoderBytes(datagram[1:], msgpack).Decode(&p)
	return p, err
}

func newStreamEncoder(w io.Writer) (*codec.Encoder, error) {
	_, err := w.Write([]byte{wireVersion})
	return codec.NewEncoder(w, msgpack), err
}

func newStreamDecoder(r io.Reader) (*codec.Decoder, error) {
	var version [1]byte
	_, err := io.ReadFull(r, version[:])
	if err == nil && version[0] != wireVersion {
		err = errWireVersion
	}
	return codec.NewDecoder(r, msgpack), err
}
