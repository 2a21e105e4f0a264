package hostd

import (
	"fmt"

	"rouse/hostd/internal/bundles"
	"rouse/hostd/internal/driver"
	"rouse/hostd/internal/process"
	"rouse/hostd/internal/supervisor"
)

// Main must come first in a program that opens a Host. The host starts its
// machines' supervisors from the same binary, and in those Main never returns.
func Main() { supervisor.Main() }

func newDriver(opts Options, store *bundles.Store) (driver.Driver, error) {
	if opts.Node.Driver != "process" {
		return nil, fmt.Errorf(`there is no driver %q: use "process"`, opts.Node.Driver)
	}
	return process.New(store, opts.Tethered), nil
}
