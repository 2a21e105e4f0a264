package gossip

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
	"rouse/internal/peer"
)

// sealHeaderSize covers the version and the id of the data key, with which a sealed value begins.
const sealHeaderSize = 15

func TestSealedValuesFollowARotationAndNothingElse(t *testing.T) {
	dir := t.TempDir()
	old := peer.NewKey()
	next := peer.NewKey()
	with := func(key *peer.Key, use func(*Cluster)) {
		c, err := Open(Options{Dir: dir, Name: "one", Key: key, Logger: slog.New(slog.DiscardHandler), Metrics: prometheus.NewRegistry()})
		Check(t, err)
		Check(t, c.Start(t.Context(), cluster.Node{Name: "one", Keys: key.Fingerprints()}, nopObserver{}, nil))
		use(c)
		Check(t, errors.Join(c.rewrap(), c.Close()))
	}
	secret := []byte("a private key")
	var sealed []byte
	opens := func(c *Cluster) {
		got, err := c.Unseal("label", sealed)
		Check(t, err)
		Equal(t, "the secret", string(got), string(secret))
	}
	refuses := func(c *Cluster) {
		_, err := c.Unseal("label", sealed)
		ErrorContains(t, err, "add the old key")
	}
	with(old, func(c *Cluster) {
		var err error
		sealed, err = c.Seal("label", secret)
		Check(t, errors.Join(err, c.PutACME(t.Context(), "account", secret)))
		_, err = c.Unseal("another label", sealed)
		ErrorContains(t, err)
	})
	stored, err := os.ReadFile(filepath.Join(dir, "cluster.db"))
	Check(t, err)
	Equal(t, "the secret is in clear", bytes.Contains(sealed, secret) || bytes.Contains(stored, secret), false)

	with(next, refuses) // a step was skipped, and nothing is lost by that
	with(old.Accepting(next), opens)
	var during []byte
	with(next.Accepting(old), func(c *Cluster) {
		opens(c)
		during, err = c.Seal("label", secret)
		Check(t, err)
	})
	with(next, func(c *Cluster) {
		opens(c)
		later, err := c.Seal("label", secret)
		Check(t, err)
		Equal(t, "an earlier data key is used again", bytes.HasPrefix(sealed, later[:sealHeaderSize]) || bytes.HasPrefix(during, later[:sealHeaderSize]), false)
	})
	with(old, refuses)
}
