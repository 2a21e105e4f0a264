package textfile

import (
	"encoding/binary"
	"errors"
	"strings"
	"testing"

	. "rouse/internal/lab/testenv"
)

func TestTextIsReadAsEditorsSaveIt(t *testing.T) {
	for _, want := range []string{"", "a", "one\né😀\n"} {
		for form, saved := range AsEditorsSave(want) {
			text, err := Decode("file", strings.NewReader(saved), 100)
			Check(t, err)
			Equal(t, form, UnixLines(text), want)
		}
	}
}

func TestUTF8IsKeptAsItIs(t *testing.T) {
	const want = "a\r\nb\r\ufffd" + Mark
	text, err := Decode("file", strings.NewReader(want), len(want))
	Check(t, err)
	Equal(t, "the text", text, want)
}

func TestWhatIsInDoubtIsRefusedWithItsLineAndCause(t *testing.T) {
	start := UTF16(binary.LittleEndian, Mark+"a\r\n")
	for name, c := range map[string]struct {
		content, line string
		cause         error
	}{
		"Latin-1":            {"a\nb\xe9", ":2:", ErrNotUTF8},
		"Latin-1 and a mark": {Mark + "a\nb\xe9", ":2:", ErrNotUTF8},
		"zeros":              {"a\n\x00\x00", ":2:", ErrNUL},
		"unmarked UTF-16":    {UTF16(binary.LittleEndian, "é\n"), ":1:", ErrNUL},
		"UTF-32":             {"\xff\xfe\x00\x00a\x00\x00\x00", ":1:", ErrNUL},
		"a high surrogate":   {start + "\x3d\xd8b\x00", ":2:", ErrBrokenUTF16},
		"a low surrogate":    {start + "\x00\xdeb\x00", ":2:", ErrBrokenUTF16},
		"an odd length":      {start + "b", ":2:", ErrBrokenUTF16},
	} {
		_, err := Decode("file", strings.NewReader(c.content), 100)
		ErrorContains(t, err, "file"+c.line)
		Equal(t, "the cause for "+name, errors.Is(err, c.cause), true)
	}
}

func TestAnEndlessFileIsRefused(t *testing.T) {
	_, err := Read("/dev/zero", 4<<10)
	ErrorContains(t, err, "/dev/zero is too large", "4 KiB")
}
