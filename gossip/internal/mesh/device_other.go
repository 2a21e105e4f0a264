//go:build !linux

package mesh

import (
	"errors"
	"io"
	"log/slog"
	"net/netip"
)

func openDevice(string, *slog.Logger) (io.Closer, bool, error) {
	return nil, false, errors.New("it needs Linux")
}

func bringUp(string, netip.Addr) error { return errors.ErrUnsupported }

func hasUnsentData(netip.Addr) bool { return false }
