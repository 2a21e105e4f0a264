package hostd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"rouse/internal/bundle"
	"rouse/internal/machine"
)

// Fetcher gets bundles from other nodes.
type Fetcher interface {
	// FetchBundle calls store with each node's copy of a bundle until one is
	// accepted. It fails with ErrNotFound if no node has a copy.
	FetchBundle(ctx context.Context, image string, store func(io.Reader) error) error
}

// AddBundle stores an uploaded directory and returns its image reference.
func (h *Host) AddBundle(ctx context.Context, r io.Reader) (string, error) {
	h.collectBundles()
	return h.bundles.Add(ctx, r, "")
}

// OpenBundle returns a stored bundle, which the caller closes, or ErrNotFound.
func (h *Host) OpenBundle(image string) (*os.File, error) { return h.bundles.Open(image) }

// fetchBundle makes sure that the host has a bundle if any node does. Machines
// that need the same one share a transfer.
func (h *Host) fetchBundle(image string) error {
	if _, ok := bundle.Digest(image); !ok || h.opts.Fetcher == nil || h.bundles.Has(image) {
		return nil
	}
	_, err, _ := h.fetches.Do(image, func() (any, error) {
		ctx, cancel := context.WithTimeout(h.ctx, prepareTimeout)
		defer cancel()
		h.collectBundles()
		return nil, h.opts.Fetcher.FetchBundle(ctx, image, func(r io.Reader) error {
			_, err := h.bundles.Add(ctx, r, image)
			return err
		})
	})
	if errors.Is(err, machine.ErrNotFound) {
		return machine.Errorf(machine.ErrInvalid, "image %s is on no node that answers: upload it with `rouse deploy`", image)
	} else if err != nil {
		return fmt.Errorf("fetch image %s: %w", image, err)
	}
	return nil
}

// collectBundles removes old bundles that no machine uses.
func (h *Host) collectBundles() {
	var inUse []string
	for _, status := range statusesOf(h.all()) {
		inUse = append(inUse, status.Config.Image)
	}
	if err := h.bundles.Collect(inUse); err != nil {
		h.opts.Logger.Warn("old bundles were not removed", "error", err)
	}
}
