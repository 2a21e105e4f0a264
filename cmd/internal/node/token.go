package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"rouse/internal/base/durable"
	"rouse/internal/model/cluster"
)

const minTokenLength = 16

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
	words := strings.Fields(string(data))
	if len(words) != 1 || len(words[0]) < minTokenLength {
		return fmt.Errorf("%s does not hold a token of %d characters or more: delete it to get a new one", path, minTokenLength)
	}
	n.Token = words[0]
	return n.fleet.SetAdminToken(n.Token)
}
