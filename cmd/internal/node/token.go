package node

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode"
	"unicode/utf8"

	"rouse/internal/base/durable"
	"rouse/internal/base/textfile"
	"rouse/internal/model/cluster"
)

const (
	minTokenLength    = 16
	maxTokenFileBytes = 1 << 20
)

func tokenPath(dir string) string { return filepath.Join(dir, "admin.token") }

// loadToken makes the admin token in the node's directory valid on every node. If the file is
// missing, a node that founds a cluster, or once issued a token, writes a new token.
func (n *Node) loadToken(founds bool) error {
	path := tokenPath(n.config.Dir)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		exists, fromNode, fromDirectory := n.fleet.AdminTokens()
		if !founds && !fromNode && !fromDirectory {
			if !exists {
				n.config.Logger.Warn("no node has issued an admin token yet: start one without --join, or write a token of your own and restart", "token_file", path)
			}
			return nil
		}
		data = []byte(cluster.NewTokenSecret() + "\n")
		err = durable.WriteFile(path, data)
	}
	if err != nil {
		return err
	}
	if n.Token, err = parseToken(path, data); err != nil {
		return fmt.Errorf("%w; or delete it to get a new token", err)
	}
	return n.fleet.SetAdminToken(n.Token)
}

// parseToken returns the token in a file, and refuses what a crash or a failing disk may have
// left there, which anybody could guess.
//
// Unless the file is UTF-16, the token is its very bytes, with any UTF-8 byte-order mark. Those are
// what `cat` gives a script, and what the cluster may have stored or revoked already.
func parseToken(path string, data []byte) (string, error) {
	text, err := textfile.Decode(path, bytes.NewReader(data), maxTokenFileBytes)
	inLegacyCharset := errors.Is(err, textfile.ErrNotUTF8) && bytes.ContainsFunc(data, isASCIILetterOrDigit)
	if err != nil && !inLegacyCharset {
		return "", err
	}
	if inLegacyCharset || utf8.Valid(data) {
		text = string(data)
	}
	words := strings.Fields(text)
	if len(words) != 1 || len(words[0]) < minTokenLength {
		return "", fmt.Errorf("%s does not hold a token: write one word of %d characters or more", path, minTokenLength)
	}
	if strings.ContainsFunc(words[0], isASCIIControl) {
		return "", fmt.Errorf("%s is damaged, since its token has a control character: write it again", path)
	}
	return words[0], nil
}

func isASCIILetterOrDigit(r rune) bool {
	return r <= unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r))
}

// isASCIIControl reports whether r is one of the characters that no HTTP field can carry.
func isASCIIControl(r rune) bool { return r <= unicode.MaxASCII && unicode.IsControl(r) }
