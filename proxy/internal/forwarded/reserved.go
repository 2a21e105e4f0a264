package forwarded

import "rouse/proxy/internal/message"

// An app may trust these fields, so a client's own are removed. A name that
// ends in a hyphen is a prefix.
var reservedForProxy = []string{
	"forwarded", "x-forwarded-", "x-real-ip", "rouse-",
	"fly-client-ip", "fly-forwarded-", "fly-region", "fly-request-id", "fly-replay-src", "fly-replay-failed",
	"fly-preferred-instance-unavailable", "fly-src",
}

// PassesToApp is false for a reserved request field, which keeps a visitor from posing as the proxy.
func PassesToApp(f message.Field) bool {
	if first := f.Name[0] | 0x20; first != 'f' && first != 'x' && first != 'r' {
		return true
	}
	for _, reserved := range reservedForProxy {
		if matches(f.Name, reserved) {
			return false
		}
	}
	return true
}

// PassesToClient is false for a reserved response field, which keeps an app from posing as the proxy.
func PassesToClient(f message.Field) bool { return !matches(f.Name, "rouse-") }

// matches ignores case, and treats any punctuation as a hyphen, since CGI and the interfaces
// derived from it give X_Real_IP and X-Real-IP the same name.
func matches(name []byte, pattern string) bool {
	if len(name) < len(pattern) || len(name) > len(pattern) && pattern[len(pattern)-1] != '-' {
		return false
	}
	for i := range len(pattern) {
		c := name[i]
		if letter := c | 0x20; 'a' <= letter && letter <= 'z' {
			c = letter
		} else if c < '0' || c > '9' {
			c = '-'
		}
		if c != pattern[i] {
			return false
		}
	}
	return true
}
