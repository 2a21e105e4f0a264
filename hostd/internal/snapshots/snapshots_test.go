package snapshots

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/delta"
	"rouse/internal/model/machine"
)

const series = "vol_1"

// fixture is a Directory, and a volume of three pages whose chunks each hold a word. e2e has a real bucket.
type fixture struct {
	*Directory
	t     *testing.T
	words map[int]string
	// writtenIn and mark are what a volume's server would know.
	writtenIn map[int]uint32
	mark      delta.Mark
	// sent has the chunks of the last delta. failAt, if not zero, is the chunk at which the next one fails.
	sent   []int
	failAt int
	room   error
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, words: map[int]string{}, writtenIn: map[int]uint32{}, mark: delta.Mark{Lineage: "first"}}
	f.Directory = OpenDirectory(filepath.Join(t.TempDir(), "snapshots"), "keeper", func(string, int64) error { return f.room })
	return f
}

func (f *fixture) write(index int, word string) {
	f.words[index] = word
	f.writtenIn[index] = f.mark.Generation + 1
}

func (f *fixture) source(_ context.Context, since delta.Mark, w io.Writer) error {
	f.mark.Generation++
	f.sent = nil
	header := delta.Header{Bytes: 3 << 30, Whole: since.Lineage != f.mark.Lineage, Mark: f.mark, TakenAt: time.Unix(int64(f.mark.Generation), 0)}
	return delta.Write(w, header, func(add func(int, []byte) error) error {
		for _, index := range slices.Sorted(maps.Keys(f.words)) {
			if !header.Whole && f.writtenIn[index] <= since.Generation {
				continue
			}
			if index == f.failAt && index > 0 {
				return errors.New("a bad sector")
			}
			f.sent = append(f.sent, index)
			chunk := make([]byte, delta.ChunkSize)
			copy(chunk, f.words[index])
			if err := add(index, chunk); err != nil {
				return err
			}
		}
		return nil
	})
}

func (f *fixture) trySave() (machine.Snapshot, error) {
	return f.Save(f.t.Context(), machine.Snapshot{App: "shop", Series: series}, f.source)
}

func (f *fixture) save() machine.Snapshot {
	f.t.Helper()
	s, err := f.trySave()
	Check(f.t, err)
	return s
}

func (f *fixture) read(s machine.Snapshot) (text string, err error) {
	source := delta.Source(func(ctx context.Context, _ delta.Mark, w io.Writer) error { return f.Read(ctx, "shop", s.ID, w) })
	err = source.Read(f.t.Context(), delta.Mark{}, func(r *delta.Reader) error {
		return r.Each(func(index int, chunk []byte) error {
			word, _, _ := bytes.Cut(chunk, []byte{0})
			text += fmt.Sprintf("%d:%s ", index, word)
			return nil
		})
	})
	return text, err
}

func (f *fixture) want(s machine.Snapshot, text string) {
	f.t.Helper()
	got, err := f.read(s)
	Check(f.t, err)
	Equal(f.t, "the snapshot's chunks", got, text)
}

func (f *fixture) files(dir string) []string {
	files, _ := filepath.Glob(filepath.Join(f.root, "shop", dir, "*"))
	return files
}

func (f *fixture) chunkFiles() int { return len(f.files("chunks/" + series)) }

func TestEachSnapshotStoresOnlyWhatChangedAndIsWholeByItself(t *testing.T) {
	f := newFixture(t)
	f.write(0, "a")
	f.write(1, "b")
	f.write(2500, "c")
	first := f.save()
	f.write(1, "")
	f.write(1024, "d")
	second := f.save()
	Same(t, "the chunks that were read", f.sent, []int{1, 1024})
	f.mark.Lineage = "after a crash"
	f.write(2500, "")
	third := f.save()
	Same(t, "the chunks that were read after a crash", f.sent, []int{0, 1, 1024, 2500})
	Equal(t, "what that added", third.AddedBytes, 0)

	f.want(first, "0:a 1:b 2500:c ")
	f.want(second, "0:a 1024:d 2500:c ")
	Equal(t, "the bytes", f.Bytes("shop") > first.AddedBytes+second.AddedBytes, true)
	left, err := f.Delete(t.Context(), Deletion{App: "shop", Series: series, Before: time.Now(), Keep: third.ID})
	Check(t, err)
	Equal(t, "the snapshots, and the chunks and pages, that are left", fmt.Sprint(left, f.chunkFiles()), "1 4")
	f.want(third, "0:a 1024:d ")
	_, err = f.read(first)
	ErrorContains(t, err, "snapshot not found")

	_, err = f.Delete(t.Context(), Deletion{App: "shop", Series: series, ID: third.ID})
	Check(t, err)
	Equal(t, "the bytes at the end", f.Bytes("shop"), 0)
}

func TestASnapshotThatFailsLeavesNothingAndLosesNoChange(t *testing.T) {
	f := newFixture(t)
	f.write(0, "a")
	first := f.save()
	files := f.chunkFiles()
	f.write(1, "b")
	f.write(2000, "c")
	f.failAt = 2000
	_, err := f.trySave()
	ErrorContains(t, err, "a bad sector")
	f.failAt = 0
	f.room = machine.Errorf(machine.ErrNoRoom, "the disk is full")
	_, err = f.trySave()
	Equal(t, "the error is for want of room", errors.Is(err, machine.ErrNoRoom), true)
	Equal(t, "the files", fmt.Sprint(len(f.files("snapshots")), f.chunkFiles()), fmt.Sprint(1, files))
	f.room = nil
	f.want(f.save(), "0:a 1:b 2000:c ")
	f.want(first, "0:a ")
}

func TestDamageIsNamedAndNeitherSpreadsNorCostsGoodChunks(t *testing.T) {
	f := newFixture(t)
	f.write(0, "a")
	first := f.save()
	for _, file := range f.files("chunks/" + series) {
		good, err := os.ReadFile(file)
		Check(t, err)
		Check(t, os.WriteFile(file, f.codec.encode("", []byte("another")), 0o600))
		_, err = f.read(first)
		ErrorContains(t, err, first.ID, "on keeper", "is damaged")
		Check(t, os.Remove(file))
		_, err = f.read(first)
		ErrorContains(t, err, "is missing")
		Check(t, os.WriteFile(file, good, 0o600))
	}

	Check(t, os.Truncate(f.files("snapshots")[0], 20))
	f.write(0, "b")
	second := f.save()
	third := f.save()
	listed, err := f.List(t.Context(), "shop", "")
	Check(t, err)
	Equal(t, "the list", fmt.Sprint(len(listed), listed[0].ID, listed[0].Error, listed[1].Error), fmt.Sprint(3, first.ID, "it is damaged"))
	_, err = f.Delete(t.Context(), Deletion{App: "shop", Series: series, ID: second.ID})
	ErrorContains(t, err, "no space is freed while snapshot "+first.ID)
	Equal(t, "the chunks and pages", f.chunkFiles(), 4)
	_, err = f.Delete(t.Context(), Deletion{App: "shop", Series: series, ID: first.ID})
	Check(t, err)
	Equal(t, "the chunks and pages without the damaged snapshot", f.chunkFiles(), 2)
	f.want(third, "0:b ")
}

func TestAnotherClustersDeletionsCostANewSnapshotNoChunk(t *testing.T) {
	for _, earlier := range []int{1, 2} {
		f := newFixture(t)
		other := OpenDirectory(f.root, "keeper", nil)
		f.write(0, "a")
		var newest machine.Snapshot
		for range earlier {
			newest = f.save()
		}
		f.write(1, "b")
		f.write(2000, "c")
		deleted := false
		saved, err := f.Save(t.Context(), machine.Snapshot{App: "shop", Series: series}, func(ctx context.Context, since delta.Mark, w io.Writer) error {
			return f.source(ctx, since, writerFunc(func(p []byte) (int, error) {
				if len(f.sent) > 0 && bytes.HasPrefix(p, []byte{endRecord}) && !deleted {
					Eventually(t, "the new chunks are stored", func() bool {
						begun := f.chunkFiles()
						unfinished, _ := filepath.Glob(filepath.Join(f.root, "shop", "chunks", series, ".*"))
						return begun == 5 && len(unfinished) == 0
					})
					deleted = true
					_, err := other.Delete(ctx, Deletion{App: "shop", Series: series, ID: newest.ID, Shared: true})
					Check(t, err)
				}
				return w.Write(p)
			}))
		})
		Check(t, err)
		f.want(saved, "0:a 1:b 2000:c ")
	}
}

// endRecord is the first byte of a delta's last record.
const endRecord = 4

type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(p []byte) (int, error) { return w(p) }

func TestSealedObjectsShowNothingAndOpenOnlyWithTheirKeyAndName(t *testing.T) {
	sealing, err := newSealingCodec("one key")
	Check(t, err)
	other, err := newSealingCodec("another")
	Check(t, err)
	secret := []byte("a secret")
	Contains(t, string(codec{}.encode("name", secret)), "a secret")
	object := sealing.encode("name", secret)
	Equal(t, "the object has the text", bytes.Contains(object, secret), false)
	Equal(t, "the hashes are alike", sealing.sum(secret) == other.sum(secret), false)
	opened, err := sealing.decode("name", object)
	Check(t, err)
	Equal(t, "the text", string(opened), "a secret")
	_, err = other.decode("name", object)
	ErrorContains(t, err, KeyVariable)
	_, err = sealing.decode("another name", object)
	ErrorContains(t, err, "damaged")
	object[0]++
	_, err = sealing.decode("name", object)
	ErrorContains(t, err, "has format 2")
}

func TestNoNameLeadsOutOfTheDirectory(t *testing.T) {
	f := newFixture(t)
	_, err := f.Save(t.Context(), machine.Snapshot{App: "shop", Series: "vol_/../.."}, f.source)
	ErrorContains(t, err, "not a volume's id")
	_, err = f.List(t.Context(), "..", "")
	ErrorContains(t, err, "the app's name")
	ErrorContains(t, f.RemoveApp(""), "the app's name")
}

func TestABucketsSettingsAreChecked(t *testing.T) {
	key := strings.Repeat("k", minKeyLength)
	for bucket, want := range map[Bucket]string{
		{URL: "s3://backups"}:                                                "is not like https://",
		{URL: "https://s3.test/"}:                                            "is not like https://",
		{URL: "https://me:secret@s3.test/b"}:                                 "is not like https://",
		{URL: "https://s3.test/b", Key: key}:                                 AccessKeyVariable,
		{URL: "https://s3.test/b", AccessKey: "a", SecretKey: "s", Key: "x"}: KeyVariable,
	} {
		_, err := bucket.Open()
		ErrorContains(t, err, want)
	}
}
