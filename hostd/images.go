package hostd

import (
	"context"
	"io"
	"os"
	"time"

	"rouse/hostd/internal/images"
	"rouse/internal/model/imageref"
)

const imageCollectionInterval = time.Minute

// Fetcher gets the blobs of images from other nodes.
type Fetcher interface {
	// FetchBlob calls store with each node's copy of one of an image's blobs until
	// store accepts a copy. It fails with ErrNotFound if no node has a copy.
	FetchBlob(ctx context.Context, image, digest string, store func(io.Reader) error) error
}

// AddBundle stores an uploaded directory and returns its image reference.
func (h *Host) AddBundle(ctx context.Context, r io.Reader) (string, error) {
	return h.images.AddBundle(ctx, r)
}

// AddBlob stores part of an uploaded image, unless the content does not match the digest.
func (h *Host) AddBlob(digest string, size int64, r io.Reader) error {
	if err := h.images.MakeRoom(size); err != nil {
		return err
	}
	return h.images.Put(digest, r)
}

// OpenBlob returns a stored blob, which the caller closes, or ErrNotFound.
func (h *Host) OpenBlob(digest string) (*os.File, error) { return h.images.Open(digest) }

// PinImage returns the image's name with a digest, under which every host gets the same bytes.
func (h *Host) PinImage(ctx context.Context, image string) (string, error) {
	if h.isFakeImage(image) {
		return h.opts.FakeDriver.PinImage(image), nil
	}
	return h.transfer(image).Pin(ctx)
}

// PullImage is PinImage, and also stores the image for the hosts that will want it.
func (h *Host) PullImage(ctx context.Context, pull imageref.Pull, progress func(done, total int64)) (string, error) {
	if h.isFakeImage(pull.Image) {
		return h.PinImage(ctx, pull.Image)
	}
	t := h.transfer(pull.Image)
	t.Arch = pull.Arch
	t.Login = pull.Login
	t.Progress = progress
	pinned, err := t.Pin(ctx)
	if err != nil {
		return "", err
	}
	t.Image = pinned
	return pinned, t.Run(ctx)
}

// fetchImage gets whatever the host lacks of a pinned image.
func (h *Host) fetchImage(image string) error {
	if h.isFakeImage(image) {
		return nil
	}
	ctx, cancel := context.WithTimeout(h.ctx, prepareTimeout)
	defer cancel()
	return h.transfer(image).Run(ctx)
}

func (h *Host) transfer(image string) *images.Transfer {
	return &images.Transfer{Store: h.images, Image: image, Peers: h.opts.Fetcher}
}

func (h *Host) imagesInUse() (inUse []string) {
	if h.opts.KeptImages != nil {
		inUse = h.opts.KeptImages()
	}
	for _, status := range statusesOf(h.actors()) {
		inUse = append(inUse, status.Config.Image)
	}
	return inUse
}

// collectImages removes old unused images, and newer ones too if machines are filling the disk.
func (h *Host) collectImages() {
	if err := h.images.MakeRoom(0); err != nil {
		h.opts.Logger.Warn("unused images were not removed", "error", err)
	}
}
