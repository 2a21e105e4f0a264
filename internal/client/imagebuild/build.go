// Package imagebuild gets an image on the client's side: from a Dockerfile, a Docker
// archive or an OCI layout.
package imagebuild

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	probeTimeout = 15 * time.Second
	buildTimeout = 2 * time.Hour
)

// Build is one build of a Dockerfile.
type Build struct {
	Dir, Dockerfile, Target string
	// Ignorefile, if set, takes the place of .dockerignore.
	Ignorefile string
	Args       map[string]string
	Secrets    []Secret
	// Platform is that of the hosts, such as linux/amd64.
	Platform string
	Output   io.Writer
}

// Builder returns the first of docker, podman and buildah that works.
func Builder(ctx context.Context) (string, error) {
	var broken []string
	for _, name := range []string{"docker", "podman", "buildah"} {
		if _, err := exec.LookPath(name); err != nil {
			continue
		}
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		err := exec.CommandContext(ctx, name, "info").Run() // docker may be only the client
		cancel()
		if err == nil {
			return name, nil
		}
		broken = append(broken, fmt.Sprintf(" (`%s info` fails)", name))
	}
	return "", errors.New("a Dockerfile needs docker, podman or buildah" + strings.Join(broken, "") + ": install one, or deploy a built image with --image")
}

// Run builds, and writes the image to a Docker archive.
func (b *Build) Run(ctx context.Context, builder, archive string) error {
	ctx, cancel := context.WithTimeout(ctx, buildTimeout)
	defer cancel()
	// A tag of its own keeps two builds at once from sending each other's image.
	tag := "localhost/rouse-build:" + strings.ToLower(rand.Text())
	args := []string{"build", "--tag", tag, "--file", b.Dockerfile, "--platform", b.Platform}
	if b.Target != "" {
		args = append(args, "--target="+b.Target)
	}
	if b.Ignorefile != "" && b.Ignorefile != filepath.Join(b.Dir, ".dockerignore") && b.Ignorefile != b.Dockerfile+".dockerignore" {
		if builder == "docker" {
			return fmt.Errorf("docker cannot be given an ignorefile: rename %s to %s.dockerignore, which it finds by itself", b.Ignorefile, b.Dockerfile)
		}
		args = append(args, "--ignorefile="+b.Ignorefile)
	}
	for _, name := range slices.Sorted(maps.Keys(b.Args)) {
		args = append(args, "--build-arg="+name+"="+b.Args[name])
	}
	secretArgs, secretEnv := passSecrets(b.Secrets)
	args = append(args, secretArgs...)
	if builder != "docker" {
		args = append(args, "--format=docker") // their default format drops HEALTHCHECK and SHELL
	}
	save := []string{"save", "--output", archive, tag}
	untag := []string{"rmi", "--no-prune", tag} // the layers stay, for the next build
	if builder == "buildah" {
		args = append(args, "--layers")
		save = []string{"push", "--quiet", tag, "docker-archive:" + archive}
		untag = []string{"rmi", tag}
	}
	if err := b.command(ctx, builder, secretEnv, append(args, b.Dir)...); err != nil {
		return err
	}
	defer func() { _ = exec.CommandContext(ctx, builder, untag...).Run() }()
	return b.command(ctx, builder, nil, save...)
}

func (b *Build) command(ctx context.Context, builder string, env []string, args ...string) error {
	cmd := exec.CommandContext(ctx, builder, args...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stdout = b.Output
	if len(b.Secrets) > 0 {
		masked := newMaskingWriter(b.Output, b.Secrets)
		defer func() { _ = masked.flush() }() // the rest of a line is only progress
		cmd.Stdout = masked
	}
	cmd.Stderr = cmd.Stdout
	cmd.WaitDelay = probeTimeout
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s %s failed: %w", builder, args[0], err)
	}
	return nil
}
