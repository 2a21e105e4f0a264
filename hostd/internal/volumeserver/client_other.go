//go:build !linux

package volumeserver

import (
	"context"
	"errors"
	"io"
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

// Read needs Linux.
func Read(context.Context, string, ReadRequest, io.Writer) error { return ErrNotRunning }

// Digest needs Linux.
func Digest(string, func() error) (string, error) { return "", ErrNotRunning }
