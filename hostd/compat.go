package hostd

import (
	"context"
	"io"
	"net/netip"

	"rouse/internal/model/imageref"
)

// Fence calls SetBlockedPorts.
//
// Deprecated: Use SetBlockedPorts.
func (h *Host) Fence(closed []netip.AddrPort) error { return h.SetBlockedPorts(closed) }

// withoutDeprecated copies the deprecated options into the options that replace them.
func (o Options) withoutDeprecated() Options {
	o.DieWithParent = o.DieWithParent || o.Tethered
	return o
}

// AddBundle is UploaderFor("").AddBundle.
func (h *Host) AddBundle(ctx context.Context, r io.Reader) (string, error) {
	return h.UploaderFor("").AddBundle(ctx, r)
}

// AddBlob is UploaderFor("").AddBlob.
func (h *Host) AddBlob(digest string, size int64, r io.Reader) error {
	return h.UploaderFor("").AddBlob(digest, size, r)
}

// PinImage is UploaderFor("").PinImage.
func (h *Host) PinImage(ctx context.Context, image string) (string, error) {
	return h.UploaderFor("").PinImage(ctx, image)
}

// PullImage is UploaderFor("").PullImage.
func (h *Host) PullImage(ctx context.Context, pull imageref.Pull, progress func(done, total int64)) (string, error) {
	return h.UploaderFor("").PullImage(ctx, pull, progress)
}
