package snapshots

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"path"
	"slices"
	"sync"
	"sync/atomic"

	"rouse/internal/base/tasks"
	"rouse/internal/model/delta"
)

const (
	chunksPerPage = 1024
	// atOnce is how many chunks are on their way to or from a store.
	atOnce = 8
)

// page has the hashes of one gibibyte's chunks.
type page [chunksPerPage]hash

func pagesFor(volumeBytes int64) int {
	return int((volumeBytes/delta.ChunkSize + chunksPerPage - 1) / chunksPerPage)
}

// chunkSet is the pages and chunks of one series.
type chunkSet struct {
	*Repository
	dir string
	// added counts the bytes that put has stored.
	added atomic.Int64
}

func (r *Repository) chunksOf(app, series string) *chunkSet {
	return &chunkSet{Repository: r, dir: path.Join(app, "chunks", series)}
}

// put stores data and returns its hash, unless that is the hash of which the set is known to have the data.
func (s *chunkSet) put(ctx context.Context, data []byte, known hash) (hash, error) {
	if delta.IsZeros(data) {
		return hash{}, nil
	}
	sum := s.codec.sum(data)
	if sum == known {
		return sum, nil
	}
	name := path.Join(s.dir, sum.String())
	object := s.codec.encode(name, data)
	s.added.Add(int64(len(object)))
	return sum, s.store.put(ctx, name, object)
}

func (s *chunkSet) load(ctx context.Context, sum hash) ([]byte, error) {
	data, err := s.get(ctx, path.Join(s.dir, sum.String()))
	if err == nil && s.codec.sum(data) != sum {
		err = errDamaged
	}
	if err != nil {
		return nil, fmt.Errorf("chunk %.12s %w", sum, err)
	}
	return data, nil
}

func (s *chunkSet) putPage(ctx context.Context, p *page, known hash) (hash, error) {
	data, _ := binary.Append(nil, binary.BigEndian, p) // this type always encodes
	return s.put(ctx, data, known)
}

func (s *chunkSet) loadPage(ctx context.Context, sum hash) (*page, error) {
	p := new(page)
	if sum == (hash{}) {
		return p, nil
	}
	data, err := s.load(ctx, sum)
	if err != nil {
		return nil, err
	}
	_, err = binary.Decode(data, binary.BigEndian, p)
	return p, err
}

// readPage calls add for each of a page's chunks that has data. first is the index of the page's first chunk.
func (s *chunkSet) readPage(ctx context.Context, first int, sum hash, add func(int, []byte) error) error {
	p, err := s.loadPage(ctx, sum)
	if err != nil {
		return err
	}
	var stored []int
	for i, sum := range p {
		if sum != (hash{}) {
			stored = append(stored, i)
		}
	}
	for batch := range slices.Chunk(stored, atOnce) {
		var mu sync.Mutex
		loaded := map[int][]byte{}
		errs := tasks.Each(batch, func(i int) error {
			chunk, err := s.load(ctx, p[i])
			mu.Lock()
			defer mu.Unlock()
			loaded[i] = chunk
			return err
		})
		for n, i := range batch {
			if err := errs[n]; err != nil {
				return fmt.Errorf("at %d MiB, %w", first+i, err)
			}
			if err := cmp.Or(ctx.Err(), add(first+i, loaded[i])); err != nil {
				return err
			}
		}
	}
	return nil
}
