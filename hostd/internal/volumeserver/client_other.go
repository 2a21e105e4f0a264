//go:build !linux

package volumeserver

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
)

// ErrNotRunning is the error of every call, since volumes need Linux.
var ErrNotRunning = errors.New("volumes need Linux")

// Conn needs Linux.
type Conn struct{}

// Dial needs Linux.
func Dial(string) (*Conn, error) { return nil, ErrNotRunning }

// Start needs Linux.
func Start(string) (*Conn, error) { return nil, ErrNotRunning }

// StartInProcess needs Linux.
func StartInProcess(string) (*Conn, error) { return nil, ErrNotRunning }

// Close needs Linux.
func (*Conn) Close() {}

// Watch needs Linux.
func (*Conn) Watch(func(State)) {}

// Assume needs Linux.
func Assume(context.Context, string, Role) (State, error) { return State{}, ErrNotRunning }

// Lead needs Linux.
func Lead(context.Context, string, uint64, net.Conn, net.Conn) (State, error) {
	return State{}, ErrNotRunning
}

// Follow needs Linux.
func Follow(context.Context, string, uint64, net.Conn, bool) error { return ErrNotRunning }

// Unlink needs Linux.
func Unlink(context.Context, string) error { return ErrNotRunning }

// Wake needs Linux.
func Wake(context.Context, string, bool) error { return ErrNotRunning }

// Drain needs Linux.
func Drain(context.Context, string) error { return ErrNotRunning }

// Rest needs Linux.
func Rest(context.Context, string) error { return ErrNotRunning }

func syncData(file *os.File) error { return file.Sync() }

// Read needs Linux.
func Read(context.Context, string, ReadRequest, io.Writer) error { return ErrNotRunning }

// Digest needs Linux.
func Digest(string, func() error) (string, error) { return "", ErrNotRunning }
