package testenv

import (
	"encoding/binary"
	"strings"
	"unicode/utf16"
)

// AsEditorsSave returns text in each of the forms that Rouse reads as that text, by their names.
func AsEditorsSave(text string) map[string]string {
	windows := strings.ReplaceAll(text, "\n", "\r\n")
	return map[string]string{
		"UTF-8":             text,
		"CR":                strings.ReplaceAll(text, "\n", "\r"),
		"UTF-8 with a mark": "\ufeff" + windows,
		"UTF-16LE":          UTF16(binary.LittleEndian, "\ufeff"+windows),
		"UTF-16BE":          UTF16(binary.BigEndian, "\ufeff"+text),
	}
}

// UTF16 encodes text, and adds no byte-order mark.
func UTF16(order binary.AppendByteOrder, text string) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		encoded = order.AppendUint16(encoded, unit)
	}
	return string(encoded)
}
