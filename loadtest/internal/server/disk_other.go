//go:build !linux

package server

import "errors"

// Mount always fails.
func (Server) Mount() error { return errors.ErrUnsupported }

// Unmount always fails.
func (Server) Unmount() error { return errors.ErrUnsupported }

// Fill always fails.
func (Server) Fill() (func() error, error) { return nil, errors.ErrUnsupported }
