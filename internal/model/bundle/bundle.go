// Package bundle is the format in which a directory travels to a host: a
// gzipped tar archive of files, directories and symbolic links.
package bundle

// The limits on one bundle.
const (
	MaxPackedBytes   = 2 << 30
	MaxUnpackedBytes = 8 << 30
	MaxEntries       = 1_000_000
)
