package configfile

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	// oddSpaces look like a space or like nothing, and come with text that is copied from a web page.
	oddSpaces   = "\u00a0\u2007\u202f\u2009\u3000\u200b\ufeff"
	curlyQuotes = "“”‘’"

	hasOddSpace    = "this line has a no-break or invisible space: type it again"
	hasCurlyQuotes = `these quotes are curly: use straight ones, like "this"`
)

// nameCharacter corrects a parser's message about the character at an offset. The parsers of
// TOML and JSON name only its first byte, which makes é an Ã.
func (f *File) nameCharacter(message string, offset int) string {
	rest := f.data[min(offset, len(f.data)):]
	character, size := utf8.DecodeRune(rest)
	if size < 2 {
		return message
	}
	first := rune(rest[0])
	right := strconv.QuoteRune(character)
	return strings.NewReplacer(fmt.Sprintf("%#U", first), right, strconv.QuoteRune(first), right).Replace(message)
}
