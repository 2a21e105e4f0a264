//go:build !linux

package hostd

import (
	"errors"

	"rouse/hostd/internal/bundles"
	"rouse/hostd/internal/driver"
)

// Main does nothing where machines cannot run.
func Main() {}

func newDriver(Options, *bundles.Store) (driver.Driver, error) {
	return nil, errors.New("machines run on Linux only: point ROUSE_API at a node there")
}
