package volumeserver

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"rouse/internal/base/durable"
	"rouse/internal/model/delta"
)

const (
	regionsVersion  = 1
	chunksPerRegion = 16
	regionSize      = chunksPerRegion * delta.ChunkSize
)

// regionMap has the regions in which a copy may differ from the other by its own doing. A region is
// on disk in the map before it is written, so after any crash the two copies' maps together cover
// every difference. The caller serializes its use.
type regionMap struct {
	regionsHeader
	file *os.File
	// dirty has a byte for each region, as in the file. touched marks those that were written since the last sweep.
	dirty   []byte
	touched []bool
	count   int
}

// regionsHeader begins the map's file.
type regionsHeader struct {
	Version uint8
	Torn    bool
	Era     uint64
	Bytes   int64
}

var regionsHeaderSize = int64(binary.Size(regionsHeader{}))

func (h regionsHeader) encode() []byte {
	data, _ := binary.Append(nil, binary.BigEndian, h) // this type always encodes
	return data
}

func regionsIn(volumeBytes int64) int { return int((volumeBytes + regionSize - 1) / regionSize) }

// HasRegions reports whether the volume at path has a map of regions, and so has been given another copy.
func HasRegions(path string) bool {
	_, err := os.Stat(path + RegionsSuffix)
	return !errors.Is(err, fs.ErrNotExist)
}

// Distrust has the next link compare the whole of a copy that has no server. It precedes any change
// that does not go through one. With torn, the copy is also of no use until it has caught up.
func Distrust(path string, torn bool) error {
	return durable.WriteFile(path+RegionsSuffix, regionsHeader{Version: regionsVersion, Torn: torn}.encode())
}

// openRegions takes every region for dirty, unless the file is whole, and is of this size and era.
func openRegions(path string, volumeBytes int64, era uint64) (*regionMap, error) {
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var found regionsHeader
	read, _ := binary.Decode(data, binary.BigEndian, &found) // a short file leaves it zero
	m := &regionMap{
		regionsHeader: regionsHeader{Version: regionsVersion, Torn: found.Torn, Era: era, Bytes: volumeBytes},
		dirty:         data[read:],
		touched:       make([]bool, regionsIn(volumeBytes)),
	}
	if found != m.regionsHeader || len(m.dirty) != len(m.touched) {
		m.dirty = bytes.Repeat([]byte{1}, len(m.touched))
		if err := durable.WriteFile(path, append(m.encode(), m.dirty...)); err != nil {
			return nil, err
		}
	}
	m.recount()
	if m.file, err = os.OpenFile(path, os.O_RDWR, 0); err != nil {
		return nil, err
	}
	// An earlier server may have been killed between a mark and its sync.
	if err := errors.Join(syncData(m.file), durable.SyncDir(filepath.Dir(path))); err != nil {
		m.file.Close()
		return nil, err
	}
	return m, nil
}

func (m *regionMap) recount() { m.count = len(m.dirty) - bytes.Count(m.dirty, []byte{0}) }

// remove is for a volume that no longer has another copy.
func (m *regionMap) remove() error {
	if err := os.Remove(m.file.Name()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return durable.SyncDir(filepath.Dir(m.file.Name()))
}

// mark precedes a write, and reports whether it has made a region dirty. Only that costs a sync.
func (m *regionMap) mark(offset int64, length int) (grew bool, err error) {
	first := offset / regionSize
	end := (offset+int64(length)-1)/regionSize + 1
	for region := first; region < end; region++ {
		m.touched[region] = true
	}
	if !slices.Contains(m.dirty[first:end], 0) {
		return false, nil
	}
	marks := bytes.Repeat([]byte{1}, int(end-first))
	if err := m.writeDurably(marks, regionsHeaderSize+first); err != nil {
		return false, err
	}
	m.count += bytes.Count(m.dirty[first:end], []byte{0})
	copy(m.dirty[first:], marks)
	return true, nil
}

func (m *regionMap) writeDurably(data []byte, offset int64) error {
	if _, err := m.file.WriteAt(data, offset); err != nil {
		return err
	}
	return syncData(m.file)
}

// sweep follows a flush that both copies have answered. It cleans the regions that were not written
// since the sweep before, and so not since that flush began.
func (m *regionMap) sweep() error {
	before := m.count
	for region, touched := range m.touched {
		if !touched {
			m.dirty[region] = 0
		}
	}
	clear(m.touched)
	m.recount()
	if m.count == before {
		return nil
	}
	_, err := m.file.WriteAt(m.dirty, regionsHeaderSize) // if this is lost, more is compared
	return err
}

// tear precedes the first write to a mirror that is not in sync.
func (m *regionMap) tear() error {
	m.Torn = true
	return m.writeDurably(m.encode(), 0)
}

// settle follows a sync of a mirror that has been sent all that it lacked.
func (m *regionMap) settle() error {
	if !m.Torn && m.count == 0 {
		return nil
	}
	settled := m.regionsHeader
	settled.Torn = false
	if err := m.writeDurably(append(settled.encode(), make([]byte, len(m.dirty))...), 0); err != nil {
		return err
	}
	m.regionsHeader = settled
	clear(m.dirty)
	m.count = 0
	return nil
}
