//go:build !linux

package baseline

import (
	"context"
	"errors"
	"time"
)

// Restore needs Linux.
func (VM) Restore(context.Context, string, time.Duration, func(context.Context) error) (time.Duration, error) {
	return 0, errors.ErrUnsupported
}
