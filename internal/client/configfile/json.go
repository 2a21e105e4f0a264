package configfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

func (f *File) parseJSON() *node {
	if err := json.Unmarshal(f.data, new(json.RawMessage)); err != nil {
		f.failJSON(err)
		return &node{}
	}
	decoder := json.NewDecoder(bytes.NewReader(f.data))
	decoder.UseNumber()
	return f.nextJSON(decoder)
}

func (f *File) failJSON(err error) {
	const notJSON = "this is not JSON, which has no comments and no comma after a last item: "
	wrong, ok := errors.AsType[*json.SyntaxError](err)
	if !ok {
		f.fail(0, notJSON+err.Error())
		return
	}
	offset := max(int(wrong.Offset)-1, 0)
	line := f.lineAt(offset)
	character, _ := utf8.DecodeRune(f.data[offset:])
	switch {
	case strings.ContainsRune(oddSpaces, character):
		f.fail(line, hasOddSpace)
	case strings.ContainsRune(curlyQuotes, character):
		f.fail(line, hasCurlyQuotes)
	default:
		f.fail(line, notJSON+f.nameCharacter(err.Error(), offset))
	}
}

// nextJSON reads one value of a file that is known to be valid.
func (f *File) nextJSON(decoder *json.Decoder) *node {
	token, _ := decoder.Token()
	n := &node{line: f.lineAt(int(decoder.InputOffset()) - 1), text: fmt.Sprint(token)}
	switch token := token.(type) {
	case string:
		n.kind = text
	case bool:
		n.kind = boolean
	case json.Number:
		n.kind = integer
		if strings.ContainsAny(n.text, ".eE") {
			n.kind = float
		}
	case json.Delim:
		n.kind = table
		if token == '[' {
			n.kind = list
		}
		for decoder.More() {
			first := f.nextJSON(decoder)
			if n.kind == list {
				n.children = append(n.children, first)
			} else {
				f.putOnce(n, first, f.nextJSON(decoder))
			}
		}
		_, _ = decoder.Token() // the closing bracket
	}
	return n
}

func (f *File) putOnce(in, key, value *node) {
	value.line = key.line
	if !in.put(key.text, value) {
		f.fail(key.line, fmt.Sprintf("%s is already on line %d: keep one of the two", key.text, in.byKey[key.text].line))
	}
}
