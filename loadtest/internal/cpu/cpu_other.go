//go:build !linux

package cpu

import (
	"errors"
	"time"
)

var errNotLinux = errors.New("load tests start a node, which runs on Linux only")

// Cores fails.
func Cores() ([]int, error) { return nil, errNotLinux }

// Pin fails.
func Pin(int, []int) error { return errNotLinux }

// StartOn fails.
func StartOn([]int, func() error) error { return errNotLinux }

// Used fails.
func Used(int) (time.Duration, error) { return 0, errNotLinux }
