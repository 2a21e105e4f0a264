package plaintext

import "testing"

func TestEscape(t *testing.T) {
	for text, want := range map[string]string{
		"plain\té":               "plain\té",
		"\x1b[1;31mred\x1b[0m":   "red",
		"\x1b]0;title\a\r\n\x7f": `\x1b]0;title\a\r\n\x7f`,
		"\u009b2J\xff":           `\u009b2J` + "\ufffd",
	} {
		if got := Escape(text); got != want {
			t.Errorf("Escape(%q) = %q, want %q", text, got, want)
		}
	}
}
