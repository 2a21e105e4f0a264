// Package tomlfile reads TOML files as editors save them, and words its errors
// for the person who wrote the file.
package tomlfile

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"regexp"
	"sort"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"rouse/internal/plaintext"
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
	if err != nil {
		lines := bytes.Split(data, []byte{'\n'})
		line := lineOf[T](err, lines)
		return value, nil, fmt.Errorf("%s:%d: %s\n    %.200s", path, line, reword(err), plaintext.Escape(string(bytes.TrimSpace(lines[line-1]))))
	}
	return value, nil, nil
}

// lineOf finds where decoding failed. The decoder gives no position when a
// number or a boolean is refused, but it fails the same way on every prefix of
// the file that holds that line.
func lineOf[T any](err error, lines [][]byte) int {
	if wrong, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := wrong.Position()
		return min(max(line, 1), len(lines))
	}
	return 1 + sort.Search(len(lines)-1, func(last int) bool {
		again := toml.Unmarshal(append(bytes.Join(lines[:last+1], []byte{'\n'}), '\n'), new(T))
		return again != nil && again.Error() == err.Error()
	})
}

var wrongType = regexp.MustCompile(`cannot (?:decode TOML|store an?) (.+?) (?:into|in an?) (?:.* of type )?\*?(\S+)$`)

// reword replaces the Go types in the decoder's errors.
func reword(err error) string {
	message := strings.TrimPrefix(err.Error(), "toml: ")
	match := wrongType.FindStringSubmatch(message)
	if match == nil {
		return message
	}
	var want string
	switch goType := match[2]; {
	case goType == "int":
		want = "a whole number without quotes"
	case goType == "bool":
		want = "true or false without quotes"
	case goType == "string":
		want = "text in quotes"
	case goType == "slice" || strings.HasPrefix(goType, "[]"):
		want = "a list, or a table in [[double brackets]]"
	default:
		return fmt.Sprintf("this key cannot take a TOML %s: if the value is text, put it in quotes", match[1])
	}
	return fmt.Sprintf("expected %s, but found a TOML %s", want, match[1])
}
