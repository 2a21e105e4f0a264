// Package textfile turns the files that people write into text. A file is UTF-8, unless a
// byte-order mark says that it is UTF-16. Nothing is guessed: any other file is refused with the
// line and the cause, and no error quotes the file, which may hold secrets.
package textfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Mark is the byte-order mark, as a character.
const Mark = "\ufeff"

// The causes for which content is not text.
var (
	ErrNUL         = errors.New("this line has a NUL byte, so the file is damaged, binary, or UTF-16 without a byte-order mark")
	ErrNotUTF8     = errors.New("this line is not UTF-8")
	ErrBrokenUTF16 = errors.New("this line has a broken UTF-16 character")
)

// Read is Decode for a file, and gives the text Unix line endings.
func Read(path string, maxBytes int) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := Decode(path, file, maxBytes)
	return UnixLines(text), err
}

// ReadASCII is Read for a format in which only ASCII has a meaning, such as PEM. It lets bytes
// that are not UTF-8 pass, since they can only be in comments.
func ReadASCII(path string, maxBytes int) (string, error) {
	text, err := Read(path, maxBytes)
	if errors.Is(err, ErrNotUTF8) {
		return text, nil
	}
	return text, err
}

// Decode returns the text in r, without its byte-order mark and with its own line endings.
// It refuses more than maxBytes, and its errors call r by name.
// With ErrNotUTF8 it also returns the bytes as they are.
func Decode(name string, r io.Reader, maxBytes int) (string, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(maxBytes)+1))
	if err != nil {
		return "", err
	}
	if len(data) > maxBytes {
		return "", fmt.Errorf("%s is too large: the most is %d KiB", name, maxBytes>>10)
	}
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	text := string(decoded)
	refuse := func(at int, cause error) error {
		line := 1 + strings.Count(UnixLines(text[:at]), "\n")
		return fmt.Errorf("%s:%d: %w: save it as UTF-8", name, line, cause)
	}
	if at := strings.IndexByte(text, 0); at >= 0 {
		return "", refuse(at, ErrNUL)
	}
	// IndexRune finds both a byte that is not UTF-8, and the U+FFFD that the decoder puts in place of broken UTF-16.
	at := strings.IndexRune(text, utf8.RuneError)
	switch {
	case at < 0 || utf8.Valid(data):
		return text, nil
	case utf8.ValidString(text):
		return "", refuse(at, ErrBrokenUTF16)
	default:
		return text, refuse(at, ErrNotUTF8)
	}
}

// UnixLines ends each line with LF. A lone CR ends a line only in text that has no LF.
func UnixLines(text string) string {
	if !strings.Contains(text, "\n") {
		return strings.ReplaceAll(text, "\r", "\n")
	}
	return strings.ReplaceAll(text, "\r\n", "\n")
}
