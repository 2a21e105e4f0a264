package bundles

import (
	"bytes"
	"os"
	"strings"
	"testing"
	"time"

	"rouse/internal/bundle"
	. "rouse/internal/testenv"
)

func TestOnlyOldUnusedBundlesAreCollected(t *testing.T) {
	store, err := Open(t.TempDir())
	Check(t, err)
	add := func(content string, age time.Duration) string {
		dir := t.TempDir()
		WriteFiles(t, dir, map[string]string{"file": content})
		var packed bytes.Buffer
		_, err := bundle.Pack(&packed, dir)
		Check(t, err)
		ref, err := store.Add(t.Context(), &packed, "")
		Check(t, err)
		Check(t, os.Chtimes(store.path(ref), time.Time{}, time.Now().Add(-age)))
		return ref
	}
	used, fresh, claimed, unused := add("a", 2*keepUnused), add("b", 0), add("c", 2*keepUnused), add("d", 2*keepUnused)
	Check(t, store.Claim(claimed))
	Check(t, store.Collect([]string{used}))
	for _, ref := range []string{used, fresh, claimed} {
		Check(t, store.Claim(ref))
	}
	ErrorContains(t, store.Claim(unused), "not on this host")

	_, err = store.Add(t.Context(), strings.NewReader("plain text, and no archive"), "")
	ErrorContains(t, err, "not a gzipped tar")
	left, err := os.ReadDir(store.dir)
	Check(t, err)
	Equal(t, "files", len(left), 3)
}
