package http1

import (
	"bytes"

	"rouse/proxy/internal/message"
)

// Parsers disagree on whether a bare line feed ends a line.
const errBareLineFeed = message.Malformed("a line ends in a bare line feed")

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
func splitFields(fields []message.Field, block []byte) ([]message.Field, error) {
	for {
		line, rest, err := cutLine(block)
		if err != nil || len(line) == 0 {
			return fields, err
		}
		colon := bytes.IndexByte(line, ':')
		if colon < 0 || !message.IsToken(line[:colon]) {
			return fields, message.Malformed("a header line is folded, or has no valid name")
		}
		if len(fields) == message.MaxFields {
			return fields, message.ErrHeadTooLarge
		}
		fields = append(fields, message.Field{Name: line[:colon], Value: message.Trim(line[colon+1:]), Role: message.RoleOf(line[:colon])})
		block = rest
	}
}

// applyConnection marks the fields that Connection names as hop-by-hop, and
// returns whether it names Upgrade. Fields with other roles keep them, so a
// message cannot talk the proxy out of its own framing.
func applyConnection(fields []message.Field) (upgrade bool, err error) {
	const maxOptions = 32 // each costs a pass over the fields
	options := 0
	for _, f := range fields {
		if f.Role != message.Connection {
			continue
		}
		for option := range bytes.SplitSeq(f.Value, []byte{','}) {
			options++
			if options > maxOptions {
				return false, message.Malformed("Connection has too many options")
			}
			option = message.Trim(option)
			upgrade = upgrade || message.Is(option, "upgrade")
			for i := range fields {
				if fields[i].Role == message.EndToEnd && len(fields[i].Name) == len(option) && bytes.EqualFold(fields[i].Name, option) {
					fields[i].Role = message.HopByHop
				}
			}
		}
	}
	return upgrade, nil
}
