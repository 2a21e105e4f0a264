package plaintext

import (
	"bufio"
	"bytes"
	"unicode/utf8"
)

// Cut returns the first maxBytes of text, less a character that the limit would divide.
func Cut(text []byte, maxBytes int) []byte {
	if len(text) < maxBytes {
		return text
	}
	text = text[:maxBytes]
	for start := maxBytes - 1; start >= 0 && start > maxBytes-utf8.UTFMax; start-- {
		if utf8.RuneStart(text[start]) && !utf8.FullRune(text[start:]) {
			return text[:start]
		}
	}
	return text
}

// ReadLine returns the next line with its line ending. A line that does not fit in r's buffer
// comes in parts, which are split between characters. An error comes with what preceded it.
// The bytes are valid until r is read again.
func ReadLine(r *bufio.Reader) (line []byte, err error) {
	for searched := 0; ; searched = len(line) {
		_, err = r.Peek(searched + 1) // waits for a byte that has not been searched
		line, _ = r.Peek(r.Buffered())
		if end := bytes.IndexByte(line[searched:], '\n'); end >= 0 {
			line = line[:searched+end+1]
			break
		}
		if err != nil || len(line) == r.Size() {
			line = Cut(line, r.Size())
			break
		}
	}
	_, _ = r.Discard(len(line)) // cannot fail for bytes that are in the buffer
	return line, err
}
