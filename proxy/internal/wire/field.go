package wire

import (
	"bytes"
	"encoding/binary"

	"golang.org/x/net/http/httpguts"
)

// Field is a header or trailer line, as it was spelled.
type Field struct {
	Name, Value []byte
	Role        Role
}

// Role is what a field means to a proxy.
type Role uint8

// The roles of fields. Only EndToEnd fields are passed on without a look.
const (
	EndToEnd Role = iota
	HopByHop
	Host
	ContentLength
	TransferEncoding
	Connection
	Upgrade
	TE
)

func roleOf(name []byte) Role {
	switch name[0] | 0x20 {
	case 'c':
		if Is(name, "content-length") {
			return ContentLength
		} else if Is(name, "connection") {
			return Connection
		}
	case 'h':
		if Is(name, "host") {
			return Host
		}
	case 't':
		if Is(name, "transfer-encoding") {
			return TransferEncoding
		} else if Is(name, "te") {
			return TE
		}
	case 'u':
		if Is(name, "upgrade") {
			return Upgrade
		}
	case 'k', 'p':
		if Is(name, "keep-alive") || Is(name, "proxy-connection") || Is(name, "proxy-authorization") || Is(name, "proxy-authenticate") {
			return HopByHop
		}
	}
	return EndToEnd
}

// Is reports whether text is lower, in any ASCII case.
func Is(text []byte, lower string) bool {
	if len(text) != len(lower) {
		return false
	}
	for i, c := range text {
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		if c != lower[i] {
			return false
		}
	}
	return true
}

// HasToken reports whether a comma-separated list holds lower, in any case.
func HasToken(list []byte, lower string) bool {
	for len(list) > 0 {
		var token []byte
		token, list, _ = bytes.Cut(list, []byte{','})
		if Is(trim(token), lower) {
			return true
		}
	}
	return false
}

func trim(b []byte) []byte {
	for len(b) > 0 && (b[0] == ' ' || b[0] == '\t') {
		b = b[1:]
	}
	for len(b) > 0 && (b[len(b)-1] == ' ' || b[len(b)-1] == '\t') {
		b = b[:len(b)-1]
	}
	return b
}

// maxFields keeps a head of tiny lines from costing many times its size.
const maxFields = 1000

// Parsers disagree on whether a bare line feed ends a line.
const errBareLineFeed = Malformed("a line ends in a bare line feed")

// cutLine returns the first line of b, which must hold a line feed.
func cutLine(b []byte) (line, rest []byte, err error) {
	end := bytes.IndexByte(b, '\n')
	if end == 0 || b[end-1] != '\r' {
		return nil, nil, errBareLineFeed
	}
	return b[:end-1], b[end+1:], nil
}

// splitFields appends the fields of a block that ends in an empty line. It
// refuses the forms that fasthttp accepts and other parsers read differently.
func splitFields(fields []Field, block []byte) ([]Field, error) {
	for {
		line, rest, err := cutLine(block)
		if err != nil || len(line) == 0 {
			return fields, err
		}
		colon := bytes.IndexByte(line, ':')
		if colon < 0 || !isToken(line[:colon]) {
			return fields, Malformed("a header line is folded, or has no valid name")
		}
		if len(fields) == maxFields {
			return fields, ErrHeadTooLarge
		}
		fields = append(fields, Field{line[:colon], trim(line[colon+1:]), roleOf(line[:colon])})
		block = rest
	}
}

// applyConnection marks the fields that Connection names as hop-by-hop, and
// returns whether it names Upgrade. Fields with other roles keep them, so a
// message cannot talk the proxy out of its own framing.
func applyConnection(fields []Field) (upgrade bool, err error) {
	const maxOptions = 32 // each costs a pass over the fields
	options := 0
	for _, f := range fields {
		if f.Role != Connection {
			continue
		}
		for option := range bytes.SplitSeq(f.Value, []byte{','}) {
			if options++; options > maxOptions {
				return false, Malformed("Connection has too many options")
			}
			option = trim(option)
			upgrade = upgrade || Is(option, "upgrade")
			for i := range fields {
				if fields[i].Role == EndToEnd && len(fields[i].Name) == len(option) && bytes.EqualFold(fields[i].Name, option) {
					fields[i].Role = HopByHop
				}
			}
		}
	}
	return upgrade, nil
}

var tokenBytes = func() (is [256]bool) {
	for c := range is {
		is[c] = httpguts.IsTokenRune(rune(c))
	}
	return is
}()

func isToken(b []byte) bool {
	for _, c := range b {
		if !tokenBytes[c] {
			return false
		}
	}
	return len(b) > 0
}

func isText(b []byte) bool {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for ; len(b) >= 8; b = b[8:] { // until eight bytes may hold one below a space, or a DEL
		word := binary.LittleEndian.Uint64(b)
		if ((word-ones*' ')|((word^ones*0x7f)-ones))&^word&highs != 0 {
			break
		}
	}
	for _, c := range b {
		if c < ' ' && c != '\t' || c == 0x7f {
			return false
		}
	}
	return true
}
