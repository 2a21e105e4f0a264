package volumeserver

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/delta"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const chunks = 8

func newVolume(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "volume")
	Check(t, os.WriteFile(path, nil, 0o600))
	Check(t, os.Truncate(path, chunks*delta.ChunkSize))
	return path
}

func open(t *testing.T, path string) *disk {
	d, err := openDisk(path)
	Check(t, err)
	return d
}

// rebuilt is a volume that is made of deltas alone.
type rebuilt struct {
	data []byte
	last delta.Header
}

// update applies a cut's delta, and returns the indexes of its chunks.
func (r *rebuilt) update(t *testing.T, c *cut) (indexes []int) {
	t.Helper()
	defer c.close()
	source := delta.Source(func(_ context.Context, _ delta.Mark, w io.Writer) error { return c.writeTo(w) })
	Check(t, source.Read(t.Context(), delta.Mark{}, func(changes *delta.Reader) error {
		r.last = changes.Header
		if changes.Whole {
			r.data = make([]byte, changes.Bytes)
		}
		return changes.Each(func(index int, chunk []byte) error {
			indexes = append(indexes, index)
			clear(r.data[index*delta.ChunkSize:][:delta.ChunkSize])
			copy(r.data[index*delta.ChunkSize:], chunk)
			return nil
		})
	}))
	return indexes
}

func (r *rebuilt) cut(t *testing.T, d *disk) *cut {
	c, err := d.newCut(ReadRequest{Since: r.last.Mark})
	Check(t, err)
	return c
}

func TestADeltaHasTheChunksThatChangedAsTheyWereAtTheCut(t *testing.T) {
	path := newVolume(t)
	d := open(t, path)
	defer d.close()
	var r rebuilt
	Check(t, d.writeAt([]byte("old"), 2*delta.ChunkSize-1))
	Same(t, "the first delta", r.update(t, r.cut(t, d)), []int{1, 2})

	Check(t, d.writeAt([]byte{0}, 2*delta.ChunkSize-1))
	Check(t, d.writeAt([]byte("before"), 5*delta.ChunkSize))
	want, err := os.ReadFile(path)
	Check(t, err)
	c := r.cut(t, d)
	for _, index := range []int64{1, 5, 5, 7} {
		Check(t, d.writeAt([]byte("after"), index*delta.ChunkSize))
	}
	Same(t, "the second delta", r.update(t, c), []int{1, 5})
	Equal(t, "the replica is the volume at the cut", bytes.Equal(r.data, want), true)
	Same(t, "the third delta", r.update(t, r.cut(t, d)), []int{1, 5, 7})
	Same(t, "the fourth delta", r.update(t, r.cut(t, d)), nil)
	ErrorContains(t, d.writeAt([]byte("ab"), chunks*delta.ChunkSize-1), "no space")
}

// Write number n puts n into a chunk that follows from n. A replica is consistent if it has
// exactly the writes up to its highest.
func TestEveryCutAmidWritesIsOneMoment(t *testing.T) {
	d := open(t, newVolume(t))
	defer d.close()
	chunkOf := func(n uint64) int { return rand.New(rand.NewPCG(1, n)).IntN(chunks) }
	var done atomic.Bool
	var written atomic.Uint64
	var writing sync.WaitGroup
	defer writing.Wait()
	defer done.Store(true)
	writing.Go(func() {
		for n := uint64(1); !done.Load(); n++ {
			if err := d.writeAt(binary.BigEndian.AppendUint64(nil, n), int64(chunkOf(n))*delta.ChunkSize); err != nil {
				t.Error(err)
			}
			written.Store(n)
		}
	})
	var replicas [2]rebuilt
	for round := range Repetitions(12, 200) {
		acknowledged := written.Load()
		cuts := []*cut{replicas[0].cut(t, d), replicas[1].cut(t, d)}
		for i, c := range cuts {
			replicas[i].update(t, c)
			got := make([]uint64, chunks)
			for index := range got {
				got[index] = binary.BigEndian.Uint64(replicas[i].data[index*delta.ChunkSize:])
			}
			want := make([]uint64, chunks)
			for n := slices.Max(got); n > 0 && slices.Contains(want, 0); n-- {
				want[chunkOf(n)] = max(want[chunkOf(n)], n)
			}
			Same(t, fmt.Sprint("the chunks in round ", round), got, want)
			Equal(t, "it has every acknowledged write", slices.Max(got) >= acknowledged, true)
		}
	}
}

func TestChangesAreKnownOnlyAcrossACleanEnd(t *testing.T) {
	crash := func(d *disk) { d.file.Close() }
	for name, c := range map[string]struct {
		between   func(t *testing.T, path string)
		wantWhole bool
	}{
		"nothing":                      {func(*testing.T, string) {}, false},
		"a server that crashed unused": {func(t *testing.T, path string) { crash(open(t, path)) }, false},
		"a crash after a write whose time a power cut loses": {func(t *testing.T, path string) {
			info, _ := os.Stat(path)
			d := open(t, path)
			Check(t, d.writeAt([]byte("x"), 0))
			Check(t, os.Chtimes(path, time.Time{}, info.ModTime()))
			crash(d)
		}, true},
		"a crash after a cut": {func(t *testing.T, path string) {
			d := open(t, path)
			new(rebuilt).cut(t, d).close()
			crash(d)
		}, true},
		"a write without a server": {func(t *testing.T, path string) { Check(t, os.Chtimes(path, time.Time{}, time.Now().Add(time.Second))) }, true},
		"a damaged map":            {func(t *testing.T, path string) { Check(t, os.Truncate(path+ChangesSuffix, 60)) }, true},
	} {
		t.Run(name, func(t *testing.T) {
			path := newVolume(t)
			d := open(t, path)
			var r rebuilt
			r.update(t, r.cut(t, d))
			Check(t, d.writeAt([]byte("kept"), 3*delta.ChunkSize))
			d.close()
			c.between(t, path)

			d = open(t, path)
			defer d.close()
			if c.wantWhole {
				_, err := d.newCut(ReadRequest{Since: r.last.Mark, Last: true})
				ErrorContains(t, err, "lost track")
			}
			r.update(t, r.cut(t, d))
			want, err := os.ReadFile(path)
			Check(t, err)
			Equal(t, "the delta is whole", r.last.Whole, c.wantWhole)
			Equal(t, "the replica is the volume", bytes.Equal(r.data, want), true)
		})
	}
}

func TestACutThatCannotKeepAChunkFailsAndTheWriteDoesNot(t *testing.T) {
	path := newVolume(t)
	d := open(t, path)
	defer d.close()
	Check(t, d.writeAt([]byte("old"), 0))
	c := new(rebuilt).cut(t, d)
	defer c.close()
	Check(t, os.RemoveAll(filepath.Dir(path))) // where the spill file would be
	Check(t, d.writeAt([]byte("new"), 0))
	var encoded bytes.Buffer
	Check(t, c.writeTo(&encoded))
	r, err := delta.NewReader(&encoded)
	Check(t, err)
	ErrorContains(t, r.Each(func(int, []byte) error { return nil }), "could not be kept")
}

func TestAServerEndsWithItsLastClient(t *testing.T) {
	path := newVolume(t)
	_, err := Dial(path)
	Equal(t, "the error without a server", err, ErrNotRunning)
	first, err := StartInProcess(path)
	Check(t, err)
	second, err := Dial(path)
	Check(t, err)
	first.Close()
	Check(t, Read(t.Context(), path, ReadRequest{}, io.Discard))
	second.Close()
	d := open(t, path) // which waits for the server's lock
	defer d.close()
	Equal(t, "the generation that it has saved", d.changes.Generation, 1)
	Equal(t, "the error afterwards", Read(t.Context(), path, ReadRequest{}, io.Discard), ErrNotRunning)

	_, err = StartInProcess(path + "-missing")
	ErrorContains(t, err, "no such file")
}
