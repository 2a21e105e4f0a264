package cli

import (
	"io"
	"strings"
	"testing"

	"rouse/cmd/internal/nodetest"
	"rouse/internal/client"
)

// startNode starts a node, which the test's commands then talk to.
func startNode(t *testing.T) *client.Client {
	n := nodetest.Start(t, 1, nil).Nodes[0]
	t.Setenv("ROUSE_API", n.APIURL())
	t.Setenv("ROUSE_TOKEN", n.Token)
	return n.Client
}

// rouseWithInput returns what a command printed, and its error.
func rouseWithInput(t *testing.T, stdin io.Reader, args ...string) (string, error) {
	var output strings.Builder
	root := newRoot(&output, &output)
	root.SetIn(stdin)
	root.SetArgs(args)
	err := root.ExecuteContext(t.Context())
	return output.String(), err
}
