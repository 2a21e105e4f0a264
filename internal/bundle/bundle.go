// Package bundle is the format in which a directory travels to a host: a
// gzipped tar archive of files, directories and symbolic links, named by its
// SHA-256. An image reference of the form bundle:sha256:HEX refers to one.
package bundle

import (
	"encoding/hex"
	"strings"
)

const refPrefix = "bundle:sha256:"

// The limits on one bundle.
const (
	MaxPackedBytes   = 2 << 30
	MaxUnpackedBytes = 8 << 30
	MaxEntries       = 1_000_000
)

// Ref returns the image reference for the bundle with the given SHA-256.
func Ref(sum []byte) string { return refPrefix + hex.EncodeToString(sum) }

// Digest returns the SHA-256 in an image reference, in hex, if it names a bundle.
func Digest(ref string) (string, bool) {
	text, ok := strings.CutPrefix(ref, refPrefix)
	sum, err := hex.DecodeString(text)
	return hex.EncodeToString(sum), ok && err == nil && len(sum) == 32
}
