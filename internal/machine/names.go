package machine

import (
	"crypto/rand"
	"encoding/hex"
	"regexp"
)

var namePattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)

// CheckName refuses a name that is not a DNS label; what says whose name it is.
func CheckName(what, name string) error {
	if !namePattern.MatchString(name) {
		return Errorf(ErrInvalid,
			"%s %q is not valid: use 1 to 63 lower-case letters, digits and inner hyphens", what, name)
	}
	return nil
}

// NewID returns a machine id: 14 hex digits.
func NewID() string {
	var b [7]byte
	rand.Read(b[:])
	return hex.EncodeToString(b[:])
}

// NewVersion returns a version id: 26 letters and digits.
func NewVersion() string { return rand.Text()[:26] }
