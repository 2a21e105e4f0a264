//go:build !linux

package server

import (
	"context"
	"errors"
)

// CanCutPower always fails.
func CanCutPower() error { return errors.ErrUnsupported }

// MountExt4 always fails.
func (Server) MountExt4(context.Context) error { return errors.ErrUnsupported }

// CutPower always fails.
func (Server) CutPower(func()) error { return errors.ErrUnsupported }

// RestorePower always fails.
func (Server) RestorePower() error { return errors.ErrUnsupported }

// Sync always fails.
func (Server) Sync() error { return errors.ErrUnsupported }
