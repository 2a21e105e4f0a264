//go:build !linux

package volumes

import (
	"context"
	"errors"
)

var errNotLinux = errors.New("volumes need Linux")

func formatExt4(context.Context, string, int64) error { return errNotLinux }

func growExt4(context.Context, string, int64) error { return errNotLinux }

func awaitUnused(string) error { return nil }
