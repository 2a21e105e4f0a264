package dbwire

import (
	"bytes"
	"strconv"
)

// maxCountLine is room for a type, a count and the line's end. The rest of a longer line is not needed.
const maxCountLine = 24

// redis counts commands and replies. A subscriber gets more replies than it has sent commands,
// and is idle, since whoever publishes wakes the server.
type redis struct {
	client, server values
	owed           int
}

func (r *redis) ClientSent(piece []byte) { r.owed += r.client.count(piece) }
func (r *redis) ServerSent(piece []byte) { r.owed = max(r.owed-r.server.count(piece), 0) }
func (r *redis) Lost() bool              { return r.client.lost || r.server.lost }

func (r *redis) Idle() bool {
	return r.owed == 0 && !r.Lost() && r.client.between() && r.server.between()
}

// values finds the ends of the outermost RESP values in one direction of a connection.
type values struct {
	line []byte
	// skip is what is left of a bulk string, and missing counts the values that the outermost one still lacks.
	skip, missing int
	// push is set while the outermost value is a RESP3 push, and kind has the start of its strings, the first of which names it.
	push bool
	kind []byte
	// blank is set after an empty line, which is no command.
	blank bool
	lost  bool
}

func (v *values) between() bool { return len(v.line) == 0 && v.skip == 0 && v.missing == 0 }

// count returns how many commands or replies end in a piece.
func (v *values) count(piece []byte) (ended int) {
	for len(piece) > 0 && !v.lost {
		if v.skip > 0 {
			skipped := min(v.skip, len(piece))
			if v.push {
				v.kind = append(v.kind, piece[:min(skipped, maxCountLine-len(v.kind))]...)
			}
			v.skip -= skipped
			piece = piece[skipped:]
		} else {
			piece = v.readLine(piece)
		}
		if v.between() && !v.blank && !v.unasked() {
			ended++
		}
	}
	return ended
}

// unasked reports whether the last value was a push that answers no command, such as a published message.
func (v *values) unasked() bool {
	kind, _, _ := bytes.Cut(v.kind, []byte("\r"))
	return v.push && !bytes.HasSuffix(kind, []byte("subscribe"))
}

// readLine consumes a piece up to the end of a line, and returns the rest.
func (v *values) readLine(piece []byte) (rest []byte) {
	text, rest, whole := bytes.Cut(piece, []byte("\n"))
	v.line = append(v.line, text[:min(len(text), maxCountLine-len(v.line))]...)
	if len(v.line) > 0 && v.line[0] < ' ' && v.line[0] != '\r' { // as a TLS record begins
		v.lost = true
	}
	if !whole {
		return nil
	}
	line := bytes.TrimSpace(v.line)
	v.line = v.line[:0]
	v.blank = len(line) == 0
	if v.blank {
		return rest
	}
	if v.missing == 0 {
		v.push = line[0] == '>'
		v.kind = v.kind[:0]
	}
	v.missing = max(v.missing-1, 0)
	size, err := strconv.ParseInt(string(line[1:]), 10, 32)
	switch line[0] {
	case '$', '!', '=':
		if size >= 0 {
			v.skip = int(size) + len("\r\n")
		}
	case '*', '~', '>':
		v.missing += max(int(size), 0)
	case '%':
		v.missing += 2 * max(int(size), 0)
	case '|': // attributes come before the value that they describe
		v.missing += 2*max(int(size), 0) + 1
	default:
		return rest
	}
	v.lost = v.lost || err != nil
	return rest
}
