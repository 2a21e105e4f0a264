package machine

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"regexp"
	"strings"
)

// boundedPattern is a regular expression with a bound on length. A bound inside the expression
// would take most of a millisecond to compile, at each start of a supervisor.
type boundedPattern struct {
	expression *regexp.Regexp
	maxLength  int
}

func (p boundedPattern) MatchString(text string) bool {
	return len(text) <= p.maxLength && p.expression.MatchString(text)
}

var namePattern = boundedPattern{regexp.MustCompile(`^[a-z0-9]([a-z0-9-]*[a-z0-9])?$`), 63}

// CheckName refuses a name that is not a DNS label. what describes the name in the error.
func CheckName(what, name string) error {
	if !namePattern.MatchString(name) {
		return Errorf(ErrInvalid,
			"%s %q is not valid: use 1 to 63 lower-case letters, digits and inner hyphens", what, name)
	}
	return nil
}

var labelPattern = boundedPattern{regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._/-]*$`), 63}

// CheckLabels refuses a host's labels if a key or a value is not a plain word.
func CheckLabels(labels map[string]string) error {
	for key, value := range labels {
		if !labelPattern.MatchString(key) || !labelPattern.MatchString(value) {
			return Errorf(ErrInvalid, "label %q is not valid: a key and a value each have 1 to 63 letters, digits and . _ / -", key+"="+value)
		}
	}
	return nil
}

// NameFrom makes a valid name of any text, with room for a short suffix.
func NameFrom(text string) string {
	name := strings.Join(strings.FieldsFunc(strings.ToLower(text), func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9')
	}), "-")
	return cmp.Or(strings.TrimRight(name[:min(len(name), 55)], "-"), "app")
}

// NewID returns a machine id: 14 hex digits.
func NewID() string {
	var b [7]byte
	rand.Read(b[:])
	return hex.EncodeToString(b[:])
}

// NewVersion returns a version id: 26 letters and digits.
func NewVersion() string { return rand.Text()[:26] }
