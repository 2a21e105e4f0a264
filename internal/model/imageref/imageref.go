// Package imageref reads the names of images. A machine's image is always pinned, so
// that every host runs the same bytes. It has one of these forms:
//
//	bundle:sha256:HEX     an uploaded directory
//	upload:sha256:HEX     an uploaded OCI image, by the digest of its manifest
//	NAME:TAG@sha256:HEX   a registry's image, likewise
package imageref

import (
	"regexp"
	"strings"

	"rouse/internal/model/machine"
)

const uploadPrefix = "upload:"

var (
	digestPattern = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)
	pinnedPattern = regexp.MustCompile(`^(?:bundle:|upload:|[^@]+@)(sha256:[0-9a-f]{64})$`)
)

// IsDigest reports whether text has the form sha256:HEX.
func IsDigest(text string) bool { return digestPattern.MatchString(text) }

// Digest returns the digest in a pinned image's name.
func Digest(image string) (string, bool) {
	match := pinnedPattern.FindStringSubmatch(image)
	if match == nil {
		return "", false
	}
	return match[1], true
}

// Bundle returns the name of an uploaded directory.
func Bundle(digest string) string { return machine.BundlePrefix + digest }

// Upload returns the name of an uploaded image.
func Upload(digest string) string { return uploadPrefix + digest }

// IsBundle reports whether an image is an uploaded directory.
func IsBundle(image string) bool { return strings.HasPrefix(image, machine.BundlePrefix+"sha256:") }

// InRegistry reports whether an image has a source outside the cluster.
func InRegistry(image string) bool {
	return !IsBundle(image) && !strings.HasPrefix(image, uploadPrefix+"sha256:")
}

// Pull has a node get an image from its registry.
type Pull struct {
	Image string `json:"image"`
	// Arch is the CPU of the hosts, if that is not the node's.
	Arch string `json:"arch,omitempty"`
	// Login is used in place of the node's own, and is not kept.
	Login Login `json:"login,omitzero"`
}

// Login is a registry's credentials, as Docker's config has them.
type Login struct {
	Username      string `json:"username,omitempty"`
	Password      string `json:"password,omitempty"`
	Auth          string `json:"auth,omitempty"`
	IdentityToken string `json:"identitytoken,omitempty"`
	RegistryToken string `json:"registrytoken,omitempty"`
}
