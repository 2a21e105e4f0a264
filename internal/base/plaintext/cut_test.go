package plaintext

import (
	"bufio"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestCutKeepsAllTheWholeCharactersThatFit(t *testing.T) {
	const text = "aé€😀"
	for limit, want := range []string{"", "a", "a", "aé", "aé", "aé", "aé€", "aé€", "aé€", "aé€", text, text} {
		if got := string(Cut([]byte(text), limit)); got != want {
			t.Errorf("Cut(%q, %d) = %q, want %q", text, limit, got, want)
		}
	}
	if got := string(Cut([]byte("\x80\x80\x80\xff\x80"), 4)); got != "\x80\x80\x80\xff" {
		t.Errorf("bytes that are not text were cut to %q", got)
	}
}

func TestReadLineLosesNothingAndDividesNoCharacter(t *testing.T) {
	const size = 16
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOfN(rapid.RuneFrom([]rune("aé€😀😀😀\n")), 0, 100, -1).Draw(t, "text")
		var source io.Reader = strings.NewReader(text)
		if rapid.Bool().Draw(t, "slowly") {
			source = iotest.OneByteReader(source)
		}
		r := bufio.NewReaderSize(iotest.DataErrReader(source), size)
		var joined string
		for {
			line, err := ReadLine(r)
			joined += string(line)
			inner, ended := strings.CutSuffix(string(line), "\n")
			full := len(line) > size-utf8.UTFMax
			if !utf8.Valid(line) || strings.Contains(inner, "\n") || !ended && !full && err == nil {
				t.Fatalf("got the part %q", line)
			}
			if err != nil {
				break
			}
		}
		if joined != text {
			t.Fatalf("the parts make %q", joined)
		}
	})
}
