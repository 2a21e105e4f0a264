//go:build !linux

package hostd

import (
	"context"
	"errors"
	"net"

	"rouse/internal/model/machine"
)

var errNotLinux = errors.New("machines run on Linux only: point ROUSE_API at a node there")

// Main does nothing where machines cannot run.
func Main() {}

// Diagnose says that no driver works here.
func Diagnose(_ context.Context, name machine.Driver, _ Sandboxes) []machine.Finding {
	return []machine.Finding{{Driver: name, Need: "Linux", Found: "another system", Fix: errNotLinux.Error()}}
}

func (h *Host) openDrivers() error { return errNotLinux }

// Identify needs Linux.
func (h *Host) Identify(net.Conn) (machine.Caller, error) { return machine.Caller{}, errNotLinux }

func endRunIn(context.Context, string) error { return errNotLinux }

func (h *Host) unpackImage(context.Context, machine.Driver, string) error { return errNotLinux }
