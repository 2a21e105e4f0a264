package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unsafe"

	"rouse/internal/client/imagebuild"
)

// maxBuildSecretBytes is BuildKit's limit.
const maxBuildSecretBytes = 500 << 10

// readBuildSecrets reads the values of --build-secret, and then wipes them from this process's
// command line. Its errors quote none of them, since a mistyped one may be the secret itself.
func readBuildSecrets(texts []string) (secrets []imagebuild.Secret, err error) {
	var copies []string
	for _, text := range texts {
		copies = append(copies, strings.Clone(text)) // a flag's value shares its memory with os.Args
	}
	hideArguments("--build-secret")
	for i, text := range copies {
		secret, err := readBuildSecret(text)
		if err == nil && slices.ContainsFunc(secrets, func(other imagebuild.Secret) bool { return other.ID == secret.ID }) {
			err = errors.New("an earlier one has the same name")
		}
		if err != nil {
			return nil, usagef("--build-secret number %d: %v", i+1, err)
		}
		secrets = append(secrets, secret)
	}
	return secrets, nil
}

// readBuildSecret reads NAME, flyctl's NAME=VALUE, or Docker's id=NAME,src=FILE and id=NAME,env=VARIABLE.
func readBuildSecret(text string) (secret imagebuild.Secret, err error) {
	name, value, hasValue := strings.Cut(text, "=")
	switch {
	case !hasValue:
		secret, err = secretFromVariable(name, name)
	case name == "id" || slices.Contains([]string{"type", "src", "source", "env"}, name) && strings.Contains(value, ",id="):
		secret, err = readDockerSecret(text)
	default:
		secret = imagebuild.Secret{ID: name, Value: value}
	}
	notInName := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-.", r)
	}
	if err == nil && (secret.ID == "" || strings.ContainsFunc(secret.ID, notInName)) {
		err = errors.New("its name must be letters, digits, '_', '-' and '.'")
	}
	return secret, err
}

func readDockerSecret(text string) (imagebuild.Secret, error) {
	fields := map[string]string{}
	for field := range strings.SplitSeq(text, ",") {
		key, value, _ := strings.Cut(field, "=")
		if !slices.Contains([]string{"id", "type", "src", "source", "env"}, key) {
			return imagebuild.Secret{}, errors.New("write id=NAME,src=FILE or id=NAME,env=VARIABLE")
		}
		fields[key] = value
	}
	source := cmp.Or(fields["src"], fields["source"])
	if source == "" || fields["type"] == "env" {
		return secretFromVariable(fields["id"], cmp.Or(fields["env"], source, fields["id"]))
	}
	return secretFromFile(fields["id"], source)
}

func secretFromVariable(id, variable string) (imagebuild.Secret, error) {
	value, found := os.LookupEnv(variable)
	if !found {
		return imagebuild.Secret{}, errors.New("it names no variable that is set: export the variable, or write NAME=VALUE")
	}
	return imagebuild.Secret{ID: id, Value: value}, nil
}

// secretFromFile reads a secret byte for byte, since it may be a binary key.
func secretFromFile(id, path string) (secret imagebuild.Secret, err error) {
	file, err := os.Open(path)
	if err != nil {
		return secret, err
	}
	defer file.Close()
	value, err := io.ReadAll(io.LimitReader(file, maxBuildSecretBytes+1))
	if err != nil {
		return secret, err
	}
	if len(value) > maxBuildSecretBytes {
		return secret, fmt.Errorf("%s is too large: the most is %d KiB", path, maxBuildSecretBytes>>10)
	}
	secret = imagebuild.Secret{ID: id, Value: string(value)}
	info, err := file.Stat()
	if err == nil && info.Mode().IsRegular() { // the builder could not read a pipe again
		secret.File, err = filepath.Abs(path)
	}
	return secret, err
}

// hideArguments overwrites a flag's values in the command line that ps shows to every user. The
// strings of os.Args are the very memory that the kernel reads it from.
func hideArguments(flag string) {
	for i, arg := range os.Args {
		value, joined := strings.CutPrefix(arg, flag+"=")
		if !joined && (i == 0 || os.Args[i-1] != flag) {
			continue
		}
		memory := unsafe.Slice(unsafe.StringData(value), len(value))
		for j := range memory {
			memory[j] = '*'
		}
	}
}
