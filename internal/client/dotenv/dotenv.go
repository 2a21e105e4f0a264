// Package dotenv reads NAME=VALUE lines. Values are secrets, so unlike the usual readers
// it expands no $NAME, and its errors and warnings show no part of a value.
package dotenv

import (
	"fmt"
	"regexp"
	"strings"

	"rouse/internal/base/textfile"
)

// entry is a blank line, a comment, or a name and a value: in three double quotes, in double
// or single ones, or bare. Quoted values may span lines.
var entry = regexp.MustCompile(`^[ \t]*(?:(?:export[ \t]+)?([^\s=#]+)[ \t]*=(?:[ \t]*(?:` +
	`"""((?s:.*?))"""|"((?s:[^"\\]|\\.)*)"|'([^']*)'|([^\s"'#].*?))|(#.*?)|))?(?:(?:^|[ \t]+)#.*|[ \t]*)(?:\n|$)`)

var escapes = strings.NewReplacer(`\n`, "\n", `\r`, "\r", `\t`, "\t", `\"`, `"`, `\\`, `\`, `\$`, `$`)

// reference matches what other readers would expand, in a value whose escaped characters have been
// removed. A bare $NAME in lower case is left out, since that is more often part of a password.
var (
	reference = regexp.MustCompile(`\$(?:\{[A-Za-z_][^}]*\}|[A-Z_][A-Z0-9_]+\b)`)
	escaped   = regexp.MustCompile(`\\.`)
)

// Parse returns the values by name. If a name occurs twice, the later value counts.
// It warns of each value that seems to refer to a variable, unless single quotes or \$ say otherwise.
func Parse(text string) (values map[string]string, warnings []string, err error) {
	values = map[string]string{}
	text = textfile.UnixLines(text)
	for line := 1; text != ""; {
		m := entry.FindStringSubmatch(text)
		if m == nil {
			return nil, nil, fmt.Errorf("line %d is not NAME=VALUE, or its quotes are not closed at the end of a line", line)
		}
		name := m[1]
		if name != "" {
			values[name] = m[2] + escapes.Replace(m[3]) + m[4] + m[5] + m[6]
		}
		if reference.MatchString(m[2] + escaped.ReplaceAllString(m[3], " ") + m[5]) {
			warnings = append(warnings, fmt.Sprintf("line %d: %s is stored as typed, since no ${NAME} is expanded: write the value out, or put it in 'single quotes' if it is meant so", line, name))
		}
		text = text[len(m[0]):]
		line += strings.Count(m[0], "\n")
	}
	return values, warnings, nil
}
