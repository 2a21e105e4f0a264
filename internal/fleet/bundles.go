package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"rouse/internal/machine"
	"rouse/internal/peer"
)

const (
	callHasBundle = peer.Method[string, struct{}]("/v1/fleet/has-bundle")
	callBundle    = peer.Stream[string]("/v1/fleet/bundle")
)

// FetchBundle implements hostd.Fetcher. It tries the hosts whose machines use the
// bundle, nearest first, and then asks around: a new one is only where it was
// uploaded.
func (f *Fleet) FetchBundle(ctx context.Context, image string, store func(io.Reader) error) error {
	uses := map[string]bool{}
	for _, m := range f.AllMachines() {
		uses[m.Host] = uses[m.Host] || m.Config.Image == image
	}
	var failures []error
	fetched := func(from machine.Peer) bool {
		err := f.fetchFrom(ctx, from, image, store)
		if err != nil && !errors.Is(err, machine.ErrNotFound) {
			failures = append(failures, fmt.Errorf("from %s: %w", from.Name, err))
		}
		return err == nil
	}
	if slices.ContainsFunc(f.Nearest(func(p machine.Peer) bool { return p.Name != f.Self && uses[p.Name] }), fetched) {
		return nil
	}
	others := f.Nearest(func(p machine.Peer) bool { return p.Name != f.Self && !uses[p.Name] })
	for i, err := range Each(others, func(p machine.Peer) error { return f.hasBundle(ctx, p.Name, image) }) {
		if err == nil && fetched(others[i]) {
			return nil
		}
	}
	if len(failures) == 0 {
		return machine.ErrNotFound
	}
	return errors.New(errors.Join(failures...).Error()) // their kinds would pass for this host's own
}

func (f *Fleet) fetchFrom(ctx context.Context, from machine.Peer, image string, store func(io.Reader) error) error {
	data, err := callBundle.Open(ctx, f.Control, peer.TargetOf(&from.Node), image)
	if err != nil {
		return err
	}
	defer data.Close()
	return store(data)
}

func (f *Fleet) hasBundle(ctx context.Context, name, image string) error {
	ctx, cancel := f.Briefly(ctx, name)
	defer cancel()
	_, err := ask(ctx, f, name, callHasBundle, f.hasBundleHere, image)
	return err
}

func (f *Fleet) hasBundleHere(_ context.Context, image string) (struct{}, error) {
	file, err := f.Host.OpenBundle(image)
	if err == nil {
		file.Close()
	}
	return struct{}{}, err
}

func (f *Fleet) sendBundle(_ context.Context, image string, w io.Writer) error {
	file, err := f.Host.OpenBundle(image)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(w, file)
	return err
}
