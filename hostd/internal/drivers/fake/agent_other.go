//go:build !linux

package fake

import (
	"context"
	"errors"
	"net"
)

// DialAgent needs Linux.
func (i *instance) DialAgent(context.Context) (net.Conn, error) { return nil, errors.ErrUnsupported }
