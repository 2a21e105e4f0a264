package images

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	. "rouse/internal/lab/testenv"
	"rouse/internal/lab/testimage"
	"rouse/internal/model/imageref"
	"rouse/internal/model/machine"
)

var (
	file, link = testimage.File, testimage.Link
	login      = imageref.Login{Username: testimage.User, Password: testimage.Password}
)

func newStore(t *testing.T, inUse ...*string) *Store {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	s, err := Open(t.TempDir(), func() (images []string) {
		for _, image := range inUse {
			images = append(images, *image)
		}
		return images
	})
	Check(t, err)
	return s
}

func pull(t *testing.T, transfer Transfer) (image string, err error) {
	if transfer.Image, err = transfer.Pin(t.Context()); err != nil {
		return "", err
	}
	return transfer.Image, transfer.Run(t.Context())
}

// add stores an image with the given layers, by way of a registry, and returns its pinned name.
func add(t *testing.T, s *Store, layers ...v1.Layer) string {
	t.Helper()
	name := testimage.NewRegistry(t).Push("app:v1", testimage.Image(t, v1.Config{}, layers...))
	image, err := pull(t, Transfer{Store: s, Login: login, Image: name})
	Check(t, err)
	return image
}

// listing describes a tree's files and links.
func listing(t *testing.T, tree string) string {
	var lines []string
	Check(t, filepath.WalkDir(tree, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.Readlink(path)
		if err != nil {
			data, _ := os.ReadFile(path)
			content = string(data)
		}
		lines = append(lines, strings.TrimPrefix(path, tree+"/")+"="+content)
		return nil
	}))
	return strings.Join(lines, " ")
}

func TestLayersAreAppliedInOrder(t *testing.T) {
	Root(t)
	s := newStore(t)
	owned := testimage.Entry{Header: tar.Header{Name: "bin/su", Mode: 0o4750, Uid: 12, Gid: 34}, Content: "su"}
	hard := testimage.Entry{Header: owned.Header}
	hard.Name = "bin/sudo"
	hard.Typeflag = tar.TypeLink
	hard.Linkname = "bin/su"
	tree, err := s.Tree(t.Context(), add(t, s,
		testimage.Layer(t, file("gone", "1"), file("dir/gone/deep", "1"), file("dir/kept", "1"),
			file("opaque/old", "1"), file("changed", "1"), file("usr/lib/a", "1"), link("lib", "/usr/lib"), owned, hard),
		testimage.Layer(t, file(".wh.gone", ""), file("dir/.wh.gone", ""), file("opaque/.wh..wh..opq", ""),
			file("opaque/new", "2"), file("changed", "2"), file("lib/b", "2"))))
	Check(t, err)
	Equal(t, "the files", listing(t, tree),
		"bin/su=su bin/sudo=su changed=2 dir/kept=1 lib=/usr/lib opaque/new=2 usr/lib/a=1 usr/lib/b=2")
	var info syscall.Stat_t
	Check(t, syscall.Stat(filepath.Join(tree, "bin/sudo"), &info))
	Equal(t, "owner, mode and links", fmt.Sprintf("%d:%d %o %d", info.Uid, info.Gid, info.Mode&0o7777, info.Nlink), "12:34 4750 2")
}

func TestNoLayerWritesOutsideItsRoot(t *testing.T) {
	Root(t)
	outside := t.TempDir()
	WriteFiles(t, outside, map[string]string{"secret": "kept"})
	up := strings.Repeat("../", 20) + outside
	hard := func(target string) testimage.Entry {
		return testimage.Entry{Header: tar.Header{Name: "stolen", Typeflag: tar.TypeLink, Linkname: target, Mode: 0o666}}
	}
	for name, entries := range map[string][]testimage.Entry{
		"dots":                       {file(up+"/new", "x")},
		"an absolute name":           {file(outside+"/new", "x")},
		"an absolute link":           {link("out", outside), file("out/new", "x")},
		"a relative link":            {link("out", up), file("out/secret", "x")},
		"a link written over":        {link("out", outside+"/secret"), file("out", "x")},
		"a whiteout through a link":  {link("out", outside), file("out/.wh.secret", "")},
		"an opaque link":             {link("out", up), file("out/.wh..wh..opq", "")},
		"a whiteout of the parent":   {file("a", "x"), file(".wh...", "")},
		"a hard link":                {file("a", "x"), hard(up + "/secret")},
		"a hard link through a link": {link("out", outside), hard("out/secret")},
	} {
		s := newStore(t)
		oneLayer := []v1.Layer{testimage.Layer(t, entries...)}
		twoLayers := []v1.Layer{testimage.Layer(t, entries[0]), testimage.Layer(t, entries[len(entries)-1])}
		for _, layers := range [][]v1.Layer{oneLayer, twoLayers} {
			tree, err := s.Tree(t.Context(), add(t, s, layers...))
			if err == nil && strings.Contains(listing(t, tree), "kept") {
				t.Errorf("%s: the image has a file of the host's", name)
			}
			Equal(t, name+": what is outside", listing(t, outside), "secret=kept")
			Equal(t, name+": what is left in tmp", listing(t, s.tmpDir()), "")
		}
	}
}

// peer is a node that has a store, and may damage what it sends.
type peer struct {
	*Store
	damages bool
}

func (p peer) FetchBlob(_ context.Context, _, digest string, store func(io.Reader) error) error {
	blob, err := p.Open(digest)
	if err != nil {
		return err
	}
	defer blob.Close()
	if p.damages {
		return store(io.MultiReader(strings.NewReader("x"), blob))
	}
	return store(blob)
}

func TestPeersComeBeforeTheRegistry(t *testing.T) {
	registry := testimage.NewRegistry(t)
	first := newStore(t)
	name := registry.Push("app:v1", testimage.Image(t, v1.Config{User: "www"}, testimage.Layer(t, file("a", "1"))))
	var done, total atomic.Int64
	progress := func(doneNow, totalNow int64) {
		done.Store(max(doneNow, done.Load()))
		total.Store(totalNow)
	}
	image, err := pull(t, Transfer{Store: first, Image: name, Login: login, Progress: progress})
	Check(t, err)
	Contains(t, image, name+"@sha256:")
	Equal(t, "progress has ended", done.Load() > 0 && done.Load() <= total.Load(), true)
	Equal(t, "blobs from the registry", registry.BlobsSent.Load(), 2)

	second := newStore(t)
	_, err = pull(t, Transfer{Store: second, Image: image, Peers: peer{first, false}}) // with no login
	Check(t, err)
	Equal(t, "blobs from the registry", registry.BlobsSent.Load(), 2)
	settings, err := second.Settings(image)
	Check(t, err)
	Equal(t, "the image's user", settings.User, "www")

	_, err = pull(t, Transfer{Store: newStore(t), Image: image, Login: login, Peers: peer{first, true}})
	Check(t, err)
	Equal(t, "blobs from the registry, after damaged copies", registry.BlobsSent.Load(), 4)
}

func TestPullErrorsNameTheCause(t *testing.T) {
	registry := testimage.NewRegistry(t)
	s := newStore(t)
	name := registry.Push("app:v1", testimage.Image(t, v1.Config{}))
	for want, transfer := range map[string]Transfer{
		"docker login":           {Image: name},
		"no such name or tag":    {Image: name + "0", Login: login},
		"not an image's name":    {Image: "Not An Image"},
		"64 hex digits":          {Image: "upload:sha256:../../machines.db"},
		"is on no node that ans": {Image: "upload:sha256:" + strings.Repeat("0", 64)},
	} {
		transfer.Store = s
		_, err := pull(t, transfer)
		ErrorContains(t, err, want)
		Equal(t, want+" is the caller's fault", errors.Is(err, machine.ErrInvalid), true)
	}
}

func TestTheHostsPlatformIsChosen(t *testing.T) {
	registry := testimage.NewRegistry(t)
	s := newStore(t)
	var index v1.ImageIndex = empty.Index
	for _, arch := range []string{"s390x", runtime.GOARCH} {
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add:        testimage.ImageFor(t, arch, v1.Config{User: arch}),
			Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}},
		})
	}
	image, err := pull(t, Transfer{Store: s, Image: registry.Push("both:v1", index), Login: login})
	Check(t, err)
	settings, err := s.Settings(image)
	Check(t, err)
	Equal(t, "the image", settings.User, runtime.GOARCH)

	other := registry.Push("other:v1", testimage.ImageFor(t, "s390x", v1.Config{}))
	image, err = pull(t, Transfer{Store: s, Image: other, Login: login})
	Check(t, err)
	_, err = s.Settings(image)
	ErrorContains(t, err, "linux/s390x", "--platform")
}

func TestACorruptBlobIsFetchedAgain(t *testing.T) {
	Root(t)
	s := newStore(t)
	layer := testimage.Layer(t, file("a", "1"))
	image := add(t, s, layer)
	digest, _ := layer.Digest()
	Check(t, os.WriteFile(s.blobPath(digest.String()), nil, 0o600))
	_, err := s.Tree(t.Context(), image)
	ErrorContains(t, err, "was damaged")
	Check(t, (&Transfer{Store: s, Image: image, Login: login}).Run(t.Context()))
	tree, err := s.Tree(t.Context(), image)
	Check(t, err)
	Equal(t, "the files", listing(t, tree), "a=1")
}

func TestOnlyUnusedImagesAreCollected(t *testing.T) {
	var used string
	s := newStore(t, &used)
	shared := testimage.Layer(t, file("shared", "1"))
	names := []string{"fresh", "old", "older", "ancient", "used"}
	files := map[string][]string{}
	for _, name := range names {
		used = add(t, s, shared, testimage.Layer(t, file(name, "1")))
		files[name] = slices.DeleteFunc(s.filesOf(used), func(path string) bool { return filepath.Ext(path) != "" })
	}
	for i, age := range []time.Duration{time.Minute, 2 * time.Hour, 3 * time.Hour, 2 * maxRetention, 2 * maxRetention} {
		for _, path := range files[names[i]] {
			Check(t, os.Chtimes(path, time.Time{}, time.Now().Add(-age)))
		}
	}
	whole := func() string {
		return strings.Join(slices.DeleteFunc(slices.Clone(names), func(name string) bool {
			return slices.ContainsFunc(files[name], func(path string) bool {
				_, err := os.Stat(path)
				return err != nil
			})
		}), " ")
	}
	// The disk has room for the given number of blobs, of one byte each.
	withRoomFor := func(blobs int64) {
		s.space = func(string) (free, total int64, err error) {
			entries, err := os.ReadDir(s.blobsDir())
			return blobs - int64(len(entries)), blobs, err
		}
	}
	withRoomFor(100)
	Check(t, s.Collect(0))
	Equal(t, "whole, on a disk with room", whole(), "fresh old older used")
	withRoomFor(13) // exactly as many as are stored
	Check(t, s.MakeRoom(2))
	Equal(t, "whole, under pressure", whole(), "fresh old used")
	Equal(t, "what cannot fit is refused", errors.Is(s.MakeRoom(7), machine.ErrNoRoom), true)
	Equal(t, "whole, on a full disk", whole(), "fresh used")
}
