package volumeserver

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"rouse/internal/model/delta"
)

// spillReserve is the space that a cut leaves free on the host's disk.
const spillReserve = 256 << 20

// cut is a volume as it was at one moment, between two writes. That is what a power cut at that
// moment could have left. Its chunks are read in order, and one that is overwritten before its
// turn is first copied to the spill file.
type cut struct {
	disk   *disk
	header delta.Header
	// changed is nil for a whole delta.
	changed []bool
	// The chunks before next have been read.
	next int
	// spilled has each preserved chunk's index in spill, or spilledZeros.
	spilled map[int]int
	spill   *os.File
	buffer  []byte
	// err is why a chunk was not preserved. It fails the cut, and never the write.
	err error
}

const spilledZeros = -1

// newCut returns a cut, which the caller closes.
func (d *disk) newCut(request ReadRequest) (*cut, error) {
	d.writing.Lock()
	defer d.writing.Unlock()
	d.mu.Lock()
	defer d.mu.Unlock()
	known := d.changes.knows(request.Since)
	if request.Last && !known {
		return nil, errors.New("the volume's server has lost track of the changes since the copy")
	}
	if err := d.changes.beforeChange(); err != nil {
		return nil, err
	}
	c := &cut{disk: d, spilled: map[int]int{}}
	c.header = delta.Header{Bytes: d.bytes, Whole: !known, Mark: d.changes.mark(), TakenAt: time.Now().UTC()}
	if known {
		c.changed = d.changes.since(request.Since)
	}
	d.cuts[c] = struct{}{}
	return c, nil
}

func (c *cut) close() {
	c.disk.mu.Lock()
	delete(c.disk.cuts, c)
	c.disk.mu.Unlock()
	if c.spill != nil {
		c.spill.Close()
	}
}

func (c *cut) has(index int) bool { return c.changed == nil || c.changed[index] }

// preserveLocked keeps a chunk that is about to be overwritten, if the cut still needs it.
func (c *cut) preserveLocked(index int) {
	if _, done := c.spilled[index]; done || index < c.next || !c.has(index) || c.err != nil {
		return
	}
	if err := c.spillLocked(index); err != nil {
		c.err = fmt.Errorf("what the machine overwrote during the copy could not be kept: %w", err)
	}
}

func (c *cut) spillLocked(index int) (err error) {
	if c.spill == nil {
		c.buffer = make([]byte, delta.ChunkSize)
		if c.spill, err = os.OpenFile(filepath.Dir(c.disk.file.Name()), os.O_RDWR|unix.O_TMPFILE, 0o600); err != nil {
			return err
		}
	}
	if err := readChunk(c.disk.chunks, index, c.buffer); err != nil {
		return err
	}
	if delta.IsZeros(c.buffer) {
		c.spilled[index] = spilledZeros
		return nil
	}
	var space unix.Statfs_t
	if unix.Fstatfs(int(c.spill.Fd()), &space) == nil && int64(space.Bavail)*space.Bsize < spillReserve {
		return errors.New("the host's disk is nearly full")
	}
	slot := len(c.spilled)
	if _, err := c.spill.WriteAt(c.buffer, int64(slot)*delta.ChunkSize); err != nil {
		return err
	}
	c.spilled[index] = slot
	return nil
}

// writeTo writes the cut as a delta.
func (c *cut) writeTo(w io.Writer) error {
	return delta.Write(w, c.header, func(add func(int, []byte) error) error {
		buffer := make([]byte, delta.ChunkSize)
		for index := c.following(0); index < c.header.Chunks(); index = c.following(index + 1) {
			chunk, err := c.read(index, buffer)
			if err != nil {
				return err
			}
			if err := add(index, chunk); err != nil {
				return err
			}
		}
		return nil
	})
}

// following returns the first chunk to read, from the given one on. A whole delta leaves out holes:
// no server makes one, so they were holes at the cut too.
func (c *cut) following(index int) int {
	if c.changed == nil {
		return firstWithData(c.disk.chunks, index)
	}
	for index < len(c.changed) && !c.changed[index] {
		index++
	}
	return index
}

// read takes no lock while it reads the volume, so that no write waits for it. A write preserves
// a chunk first, so what was read counts only if the chunk is not preserved afterwards.
func (c *cut) read(index int, buffer []byte) ([]byte, error) {
	readErr := readChunk(c.disk.chunks, index, buffer)
	c.disk.mu.Lock()
	slot, overwritten := c.spilled[index]
	c.next = index + 1
	err := cmp.Or(c.err, readErr)
	c.disk.mu.Unlock()
	switch {
	case err != nil || !overwritten:
		return buffer, err
	case slot == spilledZeros:
		return nil, nil
	}
	return buffer, readChunk(c.spill, slot, buffer)
}

// firstWithData skips the holes from a chunk on, and returns a huge index if nothing else is left.
func firstWithData(file *os.File, index int) int {
	offset, err := file.Seek(int64(index)*delta.ChunkSize, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return math.MaxInt
	}
	return max(index, int(offset/delta.ChunkSize))
}

// Digest returns a hash of a volume's file that nothing is writing to. It reads no hole, and ends early once stopped returns an error.
func Digest(path string, stopped func() error) (string, error) {
	file, err := openForChunks(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := sha256.New()
	chunk := make([]byte, delta.ChunkSize)
	for index := firstWithData(file, 0); index != math.MaxInt; index = firstWithData(file, index+1) {
		if err := cmp.Or(stopped(), readChunk(file, index, chunk)); err != nil {
			return "", err
		}
		if !delta.IsZeros(chunk) {
			sum.Write(binary.BigEndian.AppendUint32(nil, uint32(index)))
			sum.Write(chunk)
		}
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}
