package volumeserver

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"rouse/internal/base/durable"
	"rouse/internal/model/delta"
)

const changesVersion = 1

// changeMap has the generation in which each chunk was last written. A new generation begins with each mark.
//
// The map is on disk only while it is true: a server removes the file before the first change, and writes
// it again as it ends. So a write costs no sync, and after a crash a new lineage begins, in which
// nothing is known of earlier marks.
type changeMap struct {
	changesHeader
	writtenIn []uint32
	path      string
	onDisk    bool
}

// changesHeader begins the map's file. The generations and a CRC-32 follow.
type changesHeader struct {
	Version    uint8
	Lineage    [16]byte
	Generation uint32
	Volume     fileStamp
}

// fileStamp shows whether anything but a server has written to the volume's file, or replaced it.
type fileStamp struct {
	Inode           uint64
	Bytes, Modified int64
}

func stampOf(info fs.FileInfo) fileStamp {
	return fileStamp{info.Sys().(*syscall.Stat_t).Ino, info.Size(), info.ModTime().UnixNano()}
}

// loadChanges begins a new lineage unless the file at path is whole, and is that of the volume as it is now.
func loadChanges(path string, volume fs.FileInfo) *changeMap {
	m := &changeMap{path: path, writtenIn: make([]uint32, volume.Size()/delta.ChunkSize)}
	data, err := os.ReadFile(path)
	m.onDisk = !errors.Is(err, fs.ErrNotExist)
	if m.decode(data) && m.Version == changesVersion && m.Volume == stampOf(volume) {
		return m
	}
	clear(m.writtenIn)
	m.changesHeader = changesHeader{Version: changesVersion}
	rand.Read(m.Lineage[:])
	return m
}

func (m *changeMap) decode(data []byte) bool {
	body := len(data) - crc32.Size
	if body < 0 || crc32.ChecksumIEEE(data[:body]) != binary.BigEndian.Uint32(data[body:]) {
		return false
	}
	r := bytes.NewReader(data[:body])
	return binary.Read(r, binary.BigEndian, &m.changesHeader) == nil && binary.Read(r, binary.BigEndian, m.writtenIn) == nil
}

// save follows a sync of the volume. It does nothing if the map has not changed.
func (m *changeMap) save(volume fs.FileInfo) error {
	if m.onDisk {
		return nil
	}
	m.Volume = stampOf(volume)
	data, _ := binary.Append(nil, binary.BigEndian, m.changesHeader) // these types always encode
	data, _ = binary.Append(data, binary.BigEndian, m.writtenIn)
	return durable.WriteFile(m.path, binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)))
}

// beforeChange must succeed before the map or the volume changes.
func (m *changeMap) beforeChange() error {
	if !m.onDisk {
		return nil
	}
	if err := os.Remove(m.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := durable.SyncDir(filepath.Dir(m.path)); err != nil {
		return err
	}
	m.onDisk = false
	return nil
}

// mark ends a generation.
func (m *changeMap) mark() delta.Mark {
	m.Generation++
	return delta.Mark{Lineage: hex.EncodeToString(m.Lineage[:]), Generation: m.Generation - 1}
}

// knows reports whether the map can say what has changed since a mark.
func (m *changeMap) knows(mark delta.Mark) bool {
	return mark.Lineage == hex.EncodeToString(m.Lineage[:]) && mark.Generation < m.Generation
}

// since says of each chunk whether it has been written since a mark that the map knows.
func (m *changeMap) since(mark delta.Mark) []bool {
	changed := make([]bool, len(m.writtenIn))
	for i, generation := range m.writtenIn {
		changed[i] = generation > mark.Generation
	}
	return changed
}
