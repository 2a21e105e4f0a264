// Package tomlfile reads TOML files as editors save them, and words its errors
// for the person who wrote the file.
package tomlfile

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Key is a key that the file has and the target type lacks.
type Key struct {
	Line int
	Path []string
}

func (k Key) String() string { return strings.Join(k.Path, ".") }

// Read decodes the file at path, and also returns the keys that it left unused.
func Read[T any](path string) (value T, unused []Key, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return value, nil, err
	}
	// A byte-order mark selects UTF-16 or UTF-8. Without one, nothing changes.
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return value, nil, fmt.Errorf("%s: %w", path, err)
	}
	err = toml.NewDecoder(bytes.NewReader(data)).DisallowUnknownFields().Decode(&value)
	if missing, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		for _, e := range missing.Errors {
			line, _ := e.Position()
			unused = append(unused, Key{line, e.Key()})
		}
		return value, unused, nil
	}
	if wrong, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := wrong.Position()
		return value, nil, fmt.Errorf("%s:%d: %s\n    %s", path, line, reword(wrong), lineAt(data, line))
	}
	if err != nil {
		return value, nil, fmt.Errorf("%s: %s", path, reword(err))
	}
	return value, nil, nil
}

func lineAt(data []byte, number int) []byte {
	lines := bytes.Split(data, []byte{'\n'})
	return bytes.TrimSpace(lines[min(max(number, 1), len(lines))-1])
}

var wrongType = regexp.MustCompile(`cannot (?:decode TOML|store an?) (.+?) (?:into|in an?) (?:.* of type )?\*?(\S+)$`)

// reword replaces the Go types in the decoder's errors.
func reword(err error) string {
	message := strings.TrimPrefix(err.Error(), "toml: ")
	match := wrongType.FindStringSubmatch(message)
	if match == nil {
		return message
	}
	want := "a table"
	switch goType := match[2]; {
	case goType == "int":
		want = "a whole number without quotes"
	case goType == "bool":
		want = "true or false without quotes"
	case goType == "string":
		want = "text in quotes"
	case goType == "slice" || strings.HasPrefix(goType, "[]"):
		want = "a list, or a table in [[double brackets]]"
	}
	return fmt.Sprintf("expected %s, but found a TOML %s", want, match[1])
}
