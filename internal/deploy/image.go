package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"rouse/internal/api"
	"rouse/internal/appconfig"
	"rouse/internal/imagebuild"
	"rouse/internal/imageref"
	"rouse/internal/machine"
	"rouse/internal/progress"
)

// provideImage gets what the app runs into the cluster, and returns its pinned name.
func (d *Deploy) provideImage(ctx context.Context) (string, error) {
	build := d.App.Build
	if _, err := os.Stat(filepath.Join(d.Dir, "Dockerfile")); err == nil && (d.canRun(&machine.Config{}) || !d.hasCommands()) {
		build.Dockerfile = cmp.Or(build.Dockerfile, "Dockerfile")
	}
	image := cmp.Or(d.Image, build.Image)
	if (image != "" || build.Dockerfile != "") && !imageref.IsBundle(image) && !d.canRun(&machine.Config{}) {
		return "", errors.New("no host can run an image: start one with --driver container, firecracker or qemu (see `rouse doctor`)")
	}
	switch {
	case imagebuild.IsLocal(image):
		return d.uploadImage(ctx, image, image)
	case image != "":
		return d.pull(ctx, image)
	case build.Dockerfile != "":
		return d.build(ctx, build)
	case !d.hasCommands():
		return "", errors.New(`nothing says what to run: add a Dockerfile, [build] with an image, or [processes] with a line such as app = "./server"`)
	}
	return d.uploadDir(ctx)
}

func (d *Deploy) hasCommands() bool {
	return !slices.ContainsFunc(d.App.Groups, func(g machine.Group) bool { return len(g.Config.Init.Command()) == 0 })
}

// canRun reports whether any host has a driver for a config.
func (d *Deploy) canRun(config *machine.Config) bool {
	return slices.ContainsFunc(d.hosts, func(h api.Host) bool { _, able := h.DriverFor(config); return able })
}

// arch is that of the first host that can run an image.
func (d *Deploy) arch() string {
	for _, h := range d.hosts {
		if _, able := h.DriverFor(&machine.Config{}); able {
			return h.Arch
		}
	}
	return "amd64"
}

// pull lends the node this user's login only if it cannot do without.
func (d *Deploy) pull(ctx context.Context, image string) (string, error) {
	d.say("Fetching %s", image)
	bar := progress.New(d.Progress)
	defer bar.Close()
	req := imageref.Pull{Image: image, Arch: d.arch()}
	pinned, err := d.Client.Pull(ctx, req, bar.Set)
	if err == nil || !imageref.InRegistry(image) {
		return pinned, err
	}
	var loginErr error
	if req.Login, loginErr = loginFor(ctx, image); req.Login == (imageref.Login{}) {
		return "", errors.Join(err, loginErr)
	}
	return d.Client.Pull(ctx, req, bar.Set)
}

func loginFor(ctx context.Context, image string) (imageref.Login, error) {
	ref, _ := name.ParseReference(image)
	if ref == nil { // the node has explained
		return imageref.Login{}, nil
	}
	var login *authn.AuthConfig
	authenticator, err := authn.Resolve(ctx, authn.DefaultKeychain, ref.Context())
	if err == nil {
		login, err = authn.Authorization(ctx, authenticator)
	}
	if err != nil {
		return imageref.Login{}, fmt.Errorf("your login to %s could not be read: %w", ref.Context().RegistryStr(), err)
	}
	return imageref.Login(*login), nil
}

func (d *Deploy) build(ctx context.Context, settings appconfig.Build) (string, error) {
	dir, err := filepath.Abs(d.Dir)
	if err != nil {
		return "", err
	}
	dockerfile := settings.Dockerfile
	if !filepath.IsAbs(dockerfile) {
		dockerfile = filepath.Join(dir, dockerfile)
	}
	if _, err := os.Stat(dockerfile); err != nil {
		return "", fmt.Errorf("[build] dockerfile: %w", err)
	}
	builder, err := imagebuild.Builder(ctx)
	if err != nil {
		return "", err
	}
	scratch, err := os.MkdirTemp("", "rouse-build-*")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	d.say("Building %s with %s", dockerfile, builder)
	build := imagebuild.Build{Dir: dir, Dockerfile: dockerfile, Target: settings.Target, Args: settings.Args, Platform: "linux/" + d.arch(), Output: d.Progress}
	archive := filepath.Join(scratch, "image.tar")
	if err := build.Run(ctx, builder, archive); err != nil {
		return "", err
	}
	return d.uploadImage(ctx, imagebuild.ArchivePrefix+archive, "the image")
}
