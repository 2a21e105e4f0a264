package images

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"rouse/internal/model/imageref"
	"rouse/internal/model/machine"
)

// registryTransport keeps no idle connection, since pulls are rare.
var registryTransport = sync.OnceValue(func() *http.Transport {
	t := http.DefaultTransport.(*http.Transport).Clone()
	t.DisableKeepAlives = true
	t.ResponseHeaderTimeout = time.Minute
	return t
})

func (t *Transfer) options(ctx context.Context, ref name.Reference) []remote.Option {
	login := remote.WithAuthFromKeychain(authn.DefaultKeychain)
	if t.Login != (imageref.Login{}) || t.MayUseNodeLogin != nil && !t.MayUseNodeLogin(ref.Context().Name()) {
		login = remote.WithAuth(authn.FromConfig(authn.AuthConfig(t.Login)))
	}
	return []remote.Option{
		login, remote.WithContext(ctx), remote.WithTransport(registryTransport()), remote.WithUserAgent("rouse"),
		remote.WithPlatform(v1.Platform{OS: "linux", Architecture: cmp.Or(t.Arch, runtime.GOARCH)}),
	}
}

func (t *Transfer) reference() (name.Reference, error) {
	ref, err := name.ParseReference(t.Image)
	if err != nil {
		return nil, errors.New("it is not an image's name: write it like nginx:1.27 or registry.example.com/team/app:v2")
	}
	return ref, nil
}

// resolve asks the registry what the image's name stands for now.
func (t *Transfer) resolve(ctx context.Context) (pinned string, manifest []byte, err error) {
	ref, err := t.reference()
	if err != nil {
		return "", nil, t.pullError(err)
	}
	image, err := remote.Image(ref, t.options(ctx, ref)...)
	if err != nil {
		return "", nil, t.pullError(err)
	}
	digest, digestErr := image.Digest()
	manifest, err = image.RawManifest()
	if err := errors.Join(digestErr, err); err != nil {
		return "", nil, t.pullError(err)
	}
	named, _, _ := strings.Cut(t.Image, "@")
	return named + "@" + digest.String(), manifest, nil
}

func (t *Transfer) openManifest(ctx context.Context, _ string) (io.ReadCloser, error) {
	ref, err := t.reference()
	if err != nil {
		return nil, err
	}
	descriptor, err := remote.Get(ref, t.options(ctx, ref)...)
	if err != nil {
		return nil, err
	}
	return io.NopCloser(bytes.NewReader(descriptor.Manifest)), nil
}

func (t *Transfer) openBlob(ctx context.Context, digest string) (io.ReadCloser, error) {
	ref, err := t.reference()
	if err != nil {
		return nil, err
	}
	blob, err := remote.Layer(ref.Context().Digest(digest), t.options(ctx, ref)...)
	if err != nil {
		return nil, err
	}
	return blob.Compressed()
}

// pullError words a registry's error for the app's owner.
func (t *Transfer) pullError(err error) error {
	answer, _ := errors.AsType[*transport.Error](err)
	switch {
	case answer == nil:
	case answer.StatusCode == http.StatusUnauthorized, answer.StatusCode == http.StatusForbidden:
		err = errors.New("the registry refused it: check its name, and log in with `docker login` where you deploy")
		if t.MayUseNodeLogin != nil {
			err = fmt.Errorf("%w. A token for one app gets the node's own logins only for the repositories in --share-logins", err)
		}
	case answer.StatusCode == http.StatusNotFound:
		err = errors.New("the registry has no such name or tag")
	}
	return machine.Errorf(machine.ErrInvalid, "image %q could not be pulled: %w", t.Image, err)
}
