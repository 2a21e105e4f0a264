// Package configfile reads TOML, JSON and YAML files, as editors save them, into a tree
// that remembers lines. Reading a value never fails at once: mistakes are collected, and
// worded for the person who wrote the file.
package configfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"rouse/internal/base/plaintext"
)

const (
	maxFileBytes = 4 << 20
	maxDepth     = 32
	maxShown     = 20
)

// File is a parsed file, and what has been found wrong with it.
type File struct {
	Root Value

	path       string
	data       []byte
	lineStarts []int
	mistakes   []remark
	warnings   []remark
	// asked has the keys that were looked for in each table, by the table's path.
	asked map[string][]string
}

// remark is a mistake or a warning. Its line is zero if it is about the file as a whole.
type remark struct {
	line int
	text string
}

// Read parses the file at path, which is TOML unless its name says otherwise.
func Read(path string) (*File, error) {
	data, err := readText(path)
	if err != nil {
		return nil, err
	}
	f := &File{path: path, data: data, lineStarts: []int{0}, asked: map[string][]string{}}
	for i, c := range data {
		if c == '\n' {
			f.lineStarts = append(f.lineStarts, i+1)
		}
	}
	root := &node{kind: table}
	switch extension := strings.ToLower(filepath.Ext(path)); {
	case bytes.IndexByte(data, 0) >= 0 || !utf8.Valid(data):
		at := bytes.IndexFunc(data, func(r rune) bool { return r == 0 || r == utf8.RuneError })
		f.fail(f.lineAt(at), "this line is not UTF-8: save the file as that")
	case extension == ".json":
		root = f.parseJSON()
	case extension == ".yaml" || extension == ".yml":
		root = f.parseYAML()
	default:
		root = f.parseTOML()
	}
	if len(f.mistakes) == 0 && root.kind != table {
		f.fail(root.line, "the file must hold keys with their values")
	}
	f.Root = Value{file: f, node: root}
	return f, f.Err()
}

func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	// A byte-order mark selects UTF-16 or UTF-8. Without one, nothing changes.
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if err == nil && len(data) > maxFileBytes {
		err = fmt.Errorf("%s is over %d MiB, which no config is", path, maxFileBytes>>20)
	}
	if !bytes.ContainsRune(data, '\n') {
		data = bytes.ReplaceAll(data, []byte{'\r'}, []byte{'\n'})
	}
	return bytes.ReplaceAll(data, []byte("\r\n"), []byte{'\n'}), err
}

func (f *File) lineAt(offset int) int { return sort.SearchInts(f.lineStarts, offset+1) }

func (f *File) lineText(line int) string {
	rest := f.data[f.lineStarts[min(line, len(f.lineStarts))-1]:]
	text, _, _ := bytes.Cut(rest, []byte{'\n'})
	return strings.Trim(string(text), " \t")
}

func (f *File) fail(line int, text string) { f.mistakes = append(f.mistakes, remark{line, text}) }

// Err returns the mistakes so far, each with its line, or nil.
func (f *File) Err() error {
	var texts []string
	for _, r := range inOrder(f.mistakes) {
		if len(texts) == maxShown {
			texts = append(texts, "and more")
			break
		}
		text := f.place(r)
		if r.line > 0 && f.lineText(r.line) != "" {
			text += fmt.Sprintf("\n    %.200s", plaintext.Escape(f.lineText(r.line)))
		}
		texts = append(texts, text)
	}
	if len(texts) == 0 {
		return nil
	}
	return errors.New(strings.Join(texts, "\n"))
}

// Warnings returns the warnings that were recorded, and one for each key that nothing has read.
func (f *File) Warnings() (texts []string) {
	for _, r := range inOrder(slices.Concat(f.warnings, f.unread())) {
		texts = append(texts, f.place(r))
	}
	return texts
}

func (f *File) place(r remark) string {
	if r.line == 0 {
		return f.path + ": " + plaintext.Escape(r.text)
	}
	return fmt.Sprintf("%s:%d: %s", f.path, r.line, plaintext.Escape(r.text))
}

func inOrder(remarks []remark) []remark {
	return slices.Compact(slices.SortedFunc(slices.Values(remarks), func(a, b remark) int {
		return cmp.Or(cmp.Compare(a.line, b.line), cmp.Compare(a.text, b.text))
	}))
}
