package images

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	. "rouse/internal/lab/testenv"
	"rouse/internal/lab/testimage"
	"rouse/internal/model/machine"
)

// upload stores a blob of size bytes as an app's token would, and returns its path.
func upload(s *Store, app, letter string, size int) (string, error) {
	content := strings.Repeat(letter, size)
	digest := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(content)))
	return s.blobPath(digest), s.Put(Owner{App: app, Uploaded: true}, digest, strings.NewReader(content))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func onDiskOf(s *Store, total int64) {
	s.space = func(dir string) (int64, int64, error) {
		used, err := sizeOfTree(dir)
		return total - used, total, err
	}
}

func TestTheHeaviestAppIsRefusedFirstAndNobodyGetsTheReserve(t *testing.T) {
	const mb = 1 << 20
	s := newStore(t)
	onDiskOf(s, 20*mb)
	var refused []string
	s.Quota.OnRefusal = func(app string) { refused = append(refused, app) }
	for i, c := range []struct {
		app  string
		mb   int
		fits bool
	}{{"greedy", 4, true}, {"greedy", 4, true}, {"greedy", 4, false}, {"modest", 4, true}, {"", 6, true}, {"", 2, false}} {
		_, err := upload(s, c.app, string(rune('a'+i)), c.mb*mb)
		Equal(t, fmt.Sprint("upload ", i, " is refused: ", err), errors.Is(err, machine.ErrNoRoom), !c.fits)
	}
	Same(t, "the refusals that were reported", refused, []string{"greedy", ""})
}

func TestImagesInUseMayFillMostOfADisk(t *testing.T) {
	const mb = 1 << 20
	s := newStore(t)
	onDiskOf(s, 20*mb)
	for i := range 8 {
		path, err := upload(s, "app", string(rune('a'+i)), 2*mb)
		Check(t, err)
		s.noteUse([]string{path})
	}
}

func TestALayerThatAnotherAppHasFoundOutlastsItsUploader(t *testing.T) {
	s := newStore(t)
	path, err := upload(s, "first", "a", 1)
	Check(t, err)
	s.Share(filepath.Base(path), "second")
	Check(t, s.RemoveUploadsOf("first"))
	Equal(t, "the layer is there", exists(path), true)
}

func TestAQuotaCoversVolumesAndOutlastsARestart(t *testing.T) {
	s := newStore(t)
	_, err := upload(s, "app", "a", 600)
	Check(t, err)
	s, err = Open(s.dir, s.inUse)
	Check(t, err)
	s.Quota = Quota{Bytes: 1000, VolumeBytes: func(string) int64 { return 300 }}
	_, err = upload(s, "app", "b", 200)
	ErrorContains(t, err, "app would have more than", "--app-disk-mb")
	ErrorContains(t, s.MakeRoomForVolume("app", 200), "--app-disk-mb")
	_, err = upload(s, "other", "b", 200)
	Check(t, err)
}

func TestAnImageThatUnpacksBeyondItsQuotaIsRefused(t *testing.T) {
	Root(t)
	s := newStore(t)
	s.Quota.Bytes = 1 << 20
	name := testimage.NewRegistry(t).Push("app:v1", testimage.Image(t, v1.Config{}, testimage.Layer(t, file("big", strings.Repeat("0", 2<<20)))))
	image, err := pull(t, Transfer{Store: s, Login: login, Image: name, Owner: Owner{App: "app"}})
	Check(t, err)
	_, err = s.Tree(t.Context(), image)
	ErrorContains(t, err, "--app-disk-mb")
}

func TestUploadsThatNothingUsesGoSoonAndWithTheirApp(t *testing.T) {
	var inUse string
	s := newStore(t, &inUse)
	paths := map[string]string{}
	for name, app := range map[string]string{"a": "app", "b": "app", "c": "app", "d": "app", "e": "other"} {
		var err error
		paths[name], err = upload(s, app, name, 1)
		Check(t, err)
	}
	bundle := func(name string) string { return "bundle:sha256:" + filepath.Base(paths[name]) }
	left := func() string {
		return strings.Join(slices.DeleteFunc(strings.Split("abcde", ""), func(name string) bool { return !exists(paths[name]) }), "")
	}
	s.MarkUsed(bundle("b"))
	inUse = bundle("c")
	for _, name := range []string{"a", "b", "c"} {
		Check(t, os.Chtimes(paths[name], time.Time{}, time.Now().Add(-time.Hour)))
	}
	onDiskOf(s, 1<<30)
	Check(t, s.Collect(0))
	Equal(t, "while the app is still uploading", left(), "abcde")
	clear(s.uploadedAt)
	Check(t, s.Collect(0))
	Equal(t, "after an hour", left(), "bcde")
	Check(t, s.RemoveUploadsOf("app"))
	Equal(t, "after the app's deletion", left(), "ce")
}
