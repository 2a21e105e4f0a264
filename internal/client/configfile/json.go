package configfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

func (f *File) parseJSON() *node {
	if err := json.Unmarshal(f.data, new(json.RawMessage)); err != nil {
		line := 0
		if wrong, ok := errors.AsType[*json.SyntaxError](err); ok {
			line = f.lineAt(max(int(wrong.Offset)-1, 0))
		}
		f.fail(line, "this is not JSON, which has no comments and no comma after a last item: "+err.Error())
		return &node{}
	}
	decoder := json.NewDecoder(bytes.NewReader(f.data))
	decoder.UseNumber()
	return f.nextJSON(decoder)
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
