//go:build !linux

// Package netns runs a program in a network namespace of its own, on Linux only.
package netns

import (
	"errors"
	"os/exec"
)

// Confine makes cmd fail to start.
func Confine(cmd *exec.Cmd) { cmd.Err = errors.ErrUnsupported }

// ConfineMounts does nothing.
func ConfineMounts(*exec.Cmd) {}

// Confined is always false.
func Confined() bool { return false }

// BringUpLoopback always fails.
func BringUpLoopback() error { return errors.ErrUnsupported }

// Drop always fails.
func Drop(...string) error { return errors.ErrUnsupported }

// Dropped always fails.
func Dropped() (int, error) { return 0, errors.ErrUnsupported }
