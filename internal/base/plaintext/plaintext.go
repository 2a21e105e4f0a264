// Package plaintext makes other people's text safe to show on a terminal, and cuts it to size.
package plaintext

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

var colours = regexp.MustCompile(`\x1b\[[0-9;]*m`)

// Escape drops colour codes and spells out every other control character but
// the tab, so that the text cannot move the cursor or begin a new line. It
// spells out no-break spaces too, which look like plain ones.
func Escape(text string) string {
	var out strings.Builder
	for _, r := range colours.ReplaceAllString(text, "") {
		if (unicode.IsControl(r) || r == '\u00a0') && r != '\t' {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}
