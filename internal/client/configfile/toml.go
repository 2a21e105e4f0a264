package configfile

import (
	"errors"
	"strconv"
	"strings"
	"unicode"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// parseTOML validates with the decoder first, since the parser, which has the lines, checks only the grammar.
func (f *File) parseTOML() *node {
	root := &node{kind: table}
	if err := toml.Unmarshal(f.data, new(map[string]any)); err != nil {
		line := 0
		message := strings.TrimPrefix(err.Error(), "toml: ")
		if wrong, ok := errors.AsType[*toml.DecodeError](err); ok {
			var column int
			line, column = wrong.Position()
			message = f.nameCharacter(message, f.lineStart(line)+column-1)
		}
		f.fail(line, f.explainTOML(line, message))
		return root
	}
	var parser unstable.Parser
	parser.Reset(f.data)
	current := root
	for parser.NextExpression() {
		expression := parser.Expression()
		if expression.Kind == unstable.KeyValue {
			f.assign(current, expression)
			continue
		}
		current = f.descend(root, expression)
		if expression.Kind == unstable.ArrayTable {
			keys := expression.Key()
			keys.Next()
			item := &node{kind: table, line: f.lineAt(int(keys.Node().Raw.Offset))}
			current.kind = list
			current.children = append(current.children, item)
			current = item
		}
	}
	return root
}

// descend returns the node at a dotted key, which it makes if need be.
func (f *File) descend(at *node, expression *unstable.Node) *node {
	for keys := expression.Key(); keys.Next(); {
		if at.kind == list {
			at = at.children[len(at.children)-1]
		}
		key := string(keys.Node().Data)
		at.put(key, &node{kind: table, line: f.lineAt(int(keys.Node().Raw.Offset))})
		at = at.byKey[key]
	}
	return at
}

func (f *File) assign(to *node, pair *unstable.Node) { f.fill(f.descend(to, pair), pair.Value()) }

func (f *File) fill(n *node, value *unstable.Node) {
	n.text = string(value.Data)
	switch value.Kind {
	case unstable.String:
		n.kind = text
	case unstable.Bool:
		n.kind = boolean
	case unstable.Float:
		n.kind = float
		n.text = strings.ReplaceAll(n.text, "_", "")
	case unstable.Integer:
		number, _ := strconv.ParseInt(n.text, 0, 64)
		n.kind = integer
		if strconv.FormatInt(number, 10) != strings.ReplaceAll(n.text, "_", "") {
			n.spelling = n.text
		}
		n.text = strconv.FormatInt(number, 10)
	case unstable.InlineTable:
		n.kind = table
		for pairs := value.Children(); pairs.Next(); {
			f.assign(n, pairs.Node())
		}
	case unstable.Array:
		n.kind = list
		for items := value.Children(); items.Next(); {
			item := &node{line: max(n.line, f.lineAt(int(items.Node().Raw.Offset)))}
			f.fill(item, items.Node())
			n.children = append(n.children, item)
		}
	default:
		n.kind = date
	}
}

// explainTOML adds the likely fix to the decoder's words.
func (f *File) explainTOML(line int, message string) string {
	if line == 0 {
		return message
	}
	written := f.lineText(line)
	key, value, assigns := strings.Cut(written, "=")
	value = strings.TrimSpace(value)
	switch {
	case strings.Contains(message, "already") || strings.Contains(message, "should be"):
		return message + ": keep one of the two, or write a table that repeats in [[double brackets]] each time"
	case strings.HasPrefix(written, "<<<<<<<") || strings.HasPrefix(written, "======="):
		return "this is a marker of a merge conflict: finish the merge"
	case strings.ContainsAny(written, oddSpaces):
		return hasOddSpace
	case strings.IndexAny(value, curlyQuotes) == 0:
		return hasCurlyQuotes
	case strings.Contains(message, "escape"):
		return message + ": double the backslash, or use 'single quotes'"
	case strings.HasPrefix(written, "//") || strings.HasPrefix(written, ";"):
		return "a comment begins with #"
	case !assigns && strings.Contains(written, ":"):
		return "TOML has = between a key and its value, and not a colon"
	case assigns && strings.ContainsFunc(key, func(r rune) bool { return r > unicode.MaxASCII }):
		return message + ": a key with such a character needs quotes"
	case assigns && value == "":
		return strings.TrimSpace(key) + " has no value: give it one, or remove the line"
	case strings.EqualFold(value, "true") || strings.EqualFold(value, "false"):
		return message + ": true and false are in lower case"
	case assigns && !strings.ContainsAny(value[:1], `"'[{`):
		return "this value is not valid TOML: if it is text, or a number with a unit, put it in quotes"
	}
	return message
}
