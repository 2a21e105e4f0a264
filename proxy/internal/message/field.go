package message

import (
	"bytes"
	"encoding/binary"

	"golang.org/x/net/http/httpguts"
)

// Field is a header or trailer line, as it was spelled.
type Field struct {
	Name, Value []byte
	Role        Role
}

// NewField returns a field that owns its bytes.
func NewField(name, value string) Field {
	return Field{[]byte(name), []byte(value), RoleOf([]byte(name))}
}

// Role is what a field means to a proxy.
type Role uint8

// The roles of fields. Only EndToEnd fields are passed on unexamined.
const (
	EndToEnd Role = iota
	HopByHop
	Host
	ContentLength
	TransferEncoding
	Connection
	Upgrade
	TE
)

// RoleOf returns the role of a name, which must not be empty.
func RoleOf(name []byte) Role {
	switch name[0] | 0x20 {
	case 'c':
		if Is(name, "content-length") {
			return ContentLength
		}
		if Is(name, "connection") {
			return Connection
		}
	case 'h':
		if Is(name, "host") {
			return Host
		}
	case 't':
		if Is(name, "transfer-encoding") {
			return TransferEncoding
		}
		if Is(name, "te") {
			return TE
		}
	case 'u':
		if Is(name, "upgrade") {
			return Upgrade
		}
	case 'k', 'p':
		if Is(name, "keep-alive") || Is(name, "proxy-connection") || Is(name, "proxy-authorization") || Is(name, "proxy-authenticate") {
			return HopByHop
		}
	}
	return EndToEnd
}

// Is reports whether text equals lower, which is in lower case, ignoring ASCII case.
func Is(text []byte, lower string) bool {
	if len(text) != len(lower) {
		return false
	}
	for i, c := range text {
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		if c != lower[i] {
			return false
		}
	}
	return true
}

// HasToken reports whether a comma-separated list holds lower, which is in lower case, ignoring case.
func HasToken(list []byte, lower string) bool {
	for len(list) > 0 {
		var token []byte
		token, list, _ = bytes.Cut(list, []byte{','})
		if Is(Trim(token), lower) {
			return true
		}
	}
	return false
}

// Trim returns b without the spaces and tabs around it.
func Trim(b []byte) []byte {
	for len(b) > 0 && (b[0] == ' ' || b[0] == '\t') {
		b = b[1:]
	}
	for len(b) > 0 && (b[len(b)-1] == ' ' || b[len(b)-1] == '\t') {
		b = b[:len(b)-1]
	}
	return b
}

var tokenBytes = func() (is [256]bool) {
	for c := range is {
		is[c] = httpguts.IsTokenRune(rune(c))
	}
	return is
}()

// IsToken reports whether b is fit for a method or a field's name.
func IsToken(b []byte) bool {
	for _, c := range b {
		if !tokenBytes[c] {
			return false
		}
	}
	return len(b) > 0
}

// IsText reports whether b is fit for a field's value.
func IsText(b []byte) bool {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for ; len(b) >= 8; b = b[8:] { // until eight bytes may hold one below a space, or a DEL
		word := binary.LittleEndian.Uint64(b)
		if ((word-ones*' ')|((word^ones*0x7f)-ones))&^word&highs != 0 {
			break
		}
	}
	for _, c := range b {
		if c < ' ' && c != '\t' || c == 0x7f {
			return false
		}
	}
	return true
}

// IsTarget reports whether b is fit for a request's target. What it means is the app's to judge.
func IsTarget(b []byte) bool {
	return len(b) > 0 && (b[0] == '/' || b[0] == '*') && IsText(b) && bytes.IndexByte(b, ' ') < 0 && bytes.IndexByte(b, '\t') < 0
}

// IsHost reports whether b is fit for the value of Host.
func IsHost(b []byte) bool { return httpguts.ValidHostHeader(string(b)) }

// Decimal returns the number that is nothing but digits, or -1.
func Decimal(digits []byte) (n int64) {
	const mostDigits = 18 // these cannot overflow
	if len(digits) == 0 || len(digits) > mostDigits {
		return -1
	}
	for _, c := range digits {
		if c < '0' || c > '9' {
			return -1
		}
		n = 10*n + int64(c-'0')
	}
	return n
}
