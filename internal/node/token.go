package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"rouse/internal/durable"
	"rouse/internal/machine"
	"rouse/internal/peer"
)

const minTokenLength = 16

func tokenPath(dir string) string { return filepath.Join(dir, "admin.token") }

// loadToken makes the token in the node's directory valid on every node. If there
// is none, a node that founds a cluster, or once did, makes one.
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
		data = []byte(machine.NewSecret() + "\n")
		err = durable.WriteFile(path, data)
	}
	if err != nil {
		return err
	}
	words := strings.Fields(string(data))
	if len(words) != 1 || len(words[0]) < minTokenLength {
		return fmt.Errorf("%s does not hold a token of %d characters or more: delete it to get a new one", path, minTokenLength)
	}
	n.Token = words[0]
	return n.fleet.SetAdminToken(n.Token)
}

// sealKey returns the cluster key. A node without one keeps a key of its own, which
// it still accepts once it has been given one.
func (c *Config) sealKey() (*peer.Key, error) {
	const version = "1 "
	path := filepath.Join(c.Dir, "seal.key")
	data, err := os.ReadFile(path)
	switch missing := errors.Is(err, fs.ErrNotExist); {
	case missing && c.Key != nil:
		return c.Key, nil
	case missing:
		own := peer.NewKey()
		return own, durable.WriteFile(path, []byte(version+own.Text()+"\n"))
	case err != nil:
		return nil, err
	}
	text, known := strings.CutPrefix(string(data), version)
	own, err := peer.ParseKey(text)
	if !known || err != nil {
		return nil, fmt.Errorf("%s is damaged, or from a later release: restore it, or delete it and add every certificate again", path)
	} else if c.Key != nil {
		return c.Key.Accepting(own), nil
	}
	return own, nil
}
