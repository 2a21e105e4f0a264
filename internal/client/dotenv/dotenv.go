// Package dotenv reads NAME=VALUE lines. Values are secrets, so unlike the usual readers
// it expands no $NAME, and its errors show nothing but a line's number.
package dotenv

import (
	"fmt"
	"regexp"
	"strings"
)

// entry is a blank line, a comment, or a name and a value: in three double quotes, in double
// or single ones, or bare. Quoted values may span lines.
var entry = regexp.MustCompile(`^[ \t]*(?:(?:export[ \t]+)?([^\s=#]+)[ \t]*=(?:[ \t]*(?:` +
	`"""((?s:.*?))"""|"((?s:[^"\\]|\\.)*)"|'([^']*)'|([^\s"'#].*?))|(#.*?)|))?(?:(?:^|[ \t]+)#.*|[ \t]*)(?:\n|$)`)

var escapes = strings.NewReplacer(`\n`, "\n", `\r`, "\r", `\t`, "\t", `\"`, `"`, `\\`, `\`, `\$`, `$`)

// Parse returns the values by name. If a name occurs twice, the later value counts.
func Parse(text string) (map[string]string, error) {
	values := map[string]string{}
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")
	for line := 1; text != ""; {
		m := entry.FindStringSubmatch(text)
		if m == nil {
			return nil, fmt.Errorf("line %d is not NAME=VALUE, or its quotes are not closed at the end of a line", line)
		}
		if m[1] != "" {
			values[m[1]] = m[2] + escapes.Replace(m[3]) + m[4] + m[5] + m[6]
		}
		text = text[len(m[0]):]
		line += strings.Count(m[0], "\n")
	}
	return values, nil
}
