package node

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"rouse/internal/durable"
)

const (
	// tokenPrefix carries the version of the token's format.
	tokenPrefix    = "rouse1_"
	minTokenLength = 16
)

func tokenPath(dir string) string { return filepath.Join(dir, "admin.token") }

// loadToken reads the admin token, and makes one if there is none.
func loadToken(dir string) (string, error) {
	path := tokenPath(dir)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		token := tokenPrefix + rand.Text()
		return token, durable.WriteFile(path, []byte(token+"\n"))
	} else if err != nil {
		return "", err
	}
	words := strings.Fields(string(data))
	if len(words) != 1 || len(words[0]) < minTokenLength {
		return "", fmt.Errorf("%s does not hold a token of %d characters or more: delete it to get a new one", path, minTokenLength)
	}
	return words[0], nil
}
