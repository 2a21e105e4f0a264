package configfile

import (
	"encoding/binary"
	"path/filepath"
	"strings"
	"testing"

	. "rouse/internal/lab/testenv"
)

func read(t *testing.T, name, text string) (*File, error) {
	t.Helper()
	dir := t.TempDir()
	WriteFiles(t, dir, map[string]string{name: text})
	return Read(filepath.Join(dir, name))
}

func TestEveryFormatIsReadAsEditorsSaveIt(t *testing.T) {
	for name, text := range map[string]string{"a.toml": "x = 1\na = 'é😀'\n", "a.yaml": "x: 1\na: é😀\n", "a.json": "{\n\"a\": \"é😀\"}\n"} {
		for form, saved := range AsEditorsSave(text) {
			file, err := read(t, name, saved)
			Check(t, err)
			Equal(t, name+" in "+form, file.Root.Get("a").Text(), "é😀")
		}
	}
}

func TestABrokenSurrogateIsNotReadAsAnotherCharacter(t *testing.T) {
	_, err := read(t, "a.toml", UTF16(binary.LittleEndian, "\ufeff\na = '")+"\x3d\xd8"+UTF16(binary.LittleEndian, "x'\n"))
	ErrorContains(t, err, "a.toml:2:", "UTF-16")
}

func TestCharactersThatLookLikeOthersAreNamed(t *testing.T) {
	for _, c := range []struct{ name, text, line, want string }{
		{"a.yaml", "app: a\nenv:\n\tA: b\n", ":3:", "a tab"},
		{"a.yaml", "env:\n  A: b\n\n  \tB: c\n", ":4:", "a tab"},
		{"a.yaml", "vm:\n-\tcpus: 1\n", ":2:", "a tab"},
		{"a.yaml", "app:\u00a0a\n", ":1:", "no-break"},
		{"a.yaml", "app:\u00a0a\nenv:\n  A: b\n", ":1:", "no-break"},
		{"a.yaml", "env:\n\u00a0\u00a0A: b\n", ":2:", "no-break"},
		{"a.yaml", "env:\n  A: b\n\u00a0\u00a0B: c\n  C: d\n", ":3:", "no-break"},
		{"a.yaml", "env:\n  A\u202f: b\n", ":2:", "no-break"},
		{"a.yaml", "regions:\n  -\u00a0ams\n", ":2:", "no-break"},
		{"a.json", "{\n\u00a0\"app\": \"a\"}", ":2:", "no-break"},
		{"a.json", "{\n\"app\": “a”}", ":2:", "curly"},
		{"a.json", "{\n\"app\": é}", ":2:", "'é'"},
		{"a.toml", "app =\u202f'a'", ":1:", "no-break"},
		{"a.yaml", "```yaml\napp: a\n```\n", ":1:", "Markdown"},
		{"a.toml", "é = 'a'", ":1:", "'é'"},
	} {
		t.Run(c.text, func(t *testing.T) {
			_, err := read(t, c.name, c.text)
			ErrorContains(t, err, c.name+c.line, c.want)
		})
	}
}

func TestTabsAndNoBreakSpacesInsideYAMLValuesAreKept(t *testing.T) {
	const text = "a: |\n  x\n  \ty\n  \u00a0z\nb: 10\u00a0km\nc:\t'\u00a0'\n"
	file, err := read(t, "a.yaml", text)
	Check(t, err)
	Equal(t, "a", file.Root.Get("a").Text(), "x\n\ty\n\u00a0z\n")
	Equal(t, "b", file.Root.Get("b").Text(), "10\u00a0km")
	Equal(t, "c", file.Root.Get("c").Text(), "\u00a0")

	_, err = read(t, "a.yaml", text+"d: [\n")
	ErrorContains(t, err, "this is not YAML")
}

func TestEveryFormatHasTheSameLimitOnDepth(t *testing.T) {
	lists := func(levels int) string { return strings.Repeat("[", levels-1) + "1" + strings.Repeat("]", levels-1) }
	for _, c := range []struct {
		name string
		nest func(levels int) string
	}{
		{"keys.toml", func(levels int) string { return strings.Repeat("a.", levels-1) + "a = 1" }},
		{"header.toml", func(levels int) string { return "[" + strings.Repeat("a.", levels-1) + "a]" }},
		{"lists.toml", func(levels int) string { return "a = " + lists(levels) }},
		{"lists.json", func(levels int) string { return `{"a": ` + lists(levels) + "}" }},
		{"lists.yaml", func(levels int) string { return "a: " + lists(levels) }},
	} {
		t.Run(c.name, func(t *testing.T) {
			_, err := read(t, c.name, c.nest(maxDepth))
			Check(t, err)
			for _, levels := range []int{maxDepth + 1, 5000} {
				_, err = read(t, c.name, c.nest(levels))
				ErrorContains(t, err, c.name+":1:", "32 levels")
			}
		})
	}
}
