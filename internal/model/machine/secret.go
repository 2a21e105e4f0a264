package machine

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	// MaxSecretBytes is below the kernel's limit on one variable.
	MaxSecretBytes = 120 << 10
	// MaxSecrets is for each app.
	MaxSecrets = 500
	// MaxSecretsBytes is for all of an app's secrets together.
	MaxSecretsBytes = 512 << 10
)

// Secret is a variable whose value only nodes can unseal.
type Secret struct {
	Name   string `json:"name"`
	Sealed []byte `json:"sealed"`
	// Digest differs for different values, and is of no help in guessing one.
	Digest    string    `json:"digest"`
	UpdatedAt time.Time `json:"updated_at"`
}

// Secrets holds sealed values by name.
type Secrets map[string][]byte

// SealedValues returns what a machine keeps of its app's secrets.
func SealedValues(secrets []Secret) Secrets {
	sealed := Secrets{}
	for _, secret := range secrets {
		sealed[secret.Name] = secret.Sealed
	}
	return sealed
}

// Digest is the same for copies of the same secrets, and empty if there are none. It reveals nothing of their values.
func (s Secrets) Digest() string {
	if len(s) == 0 {
		return ""
	}
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(s)) {
		fmt.Fprintf(hash, "%s=%x\n", name, s[name])
	}
	return hex.EncodeToString(hash.Sum(nil)[:8])
}

// SecretLabel is the label that an app's secret is sealed with, so that it cannot be unsealed as any other secret.
func SecretLabel(app, name string) string { return "secret " + app + "/" + name }

var secretNamePattern = boundedPattern{regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.-]*$`), 255}

// CheckSecret refuses what no variable can hold. Its errors never show a value, nor a name
// that is not valid, which may be a value in the wrong place.
func CheckSecret(name, value string) error {
	switch {
	case !secretNamePattern.MatchString(name):
		return Errorf(ErrInvalid, "a secret's name is not valid: use letters, digits and underscores, and begin with no digit")
	case len(value) > MaxSecretBytes:
		return Errorf(ErrInvalid, "secret %s has %d bytes: the most is %d", name, len(value), MaxSecretBytes)
	case strings.Contains(value, "\x00"):
		return Errorf(ErrInvalid, "secret %s holds a NUL, which no variable can: store it in base64", name)
	}
	return nil
}
