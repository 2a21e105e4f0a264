//go:build !linux

package ledger

import (
	"errors"
	"os"
)

// DropCache needs Linux.
func DropCache(*os.File) error { return errors.ErrUnsupported }
