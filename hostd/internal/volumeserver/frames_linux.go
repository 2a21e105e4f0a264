package volumeserver

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"rouse/internal/model/delta"
)

// A link between two servers is two connections, which their nodes open and hand over. Beats have
// their own, so that they never wait behind data. A frame is a kind, a number, a length, the CRC-32C
// of all that and of the payload, and the payload.
//
//	primary                                      mirror
//	begin(1 if it is paired)              ───►
//	                                      ◄───   regions(its size), with its map
//	compare(region), with its hashes      ───►   for each region in either map
//	                                      ◄───   differ(region), with a byte for each chunk
//	write(offset), with the data          ───►   those chunks, and every write of the machine
//	flush(number)                         ───►   only once it is paired, and has compared all
//	                                      ◄───   flushed(number), or failed, with the cause
//
//	beat(when it was sent)                ◄──►   the echo grants a lease; a payload says that more will follow
//	release                               ───►   the machine is asleep
type frameKind byte

const (
	frameBegin frameKind = iota + 1
	frameRegions
	frameCompare
	frameDiffer
	frameWrite
	frameFlush
	frameFlushed
	frameFailed
	frameBeat
	frameRelease
)

const (
	checkedHeaderSize = 1 + 8 + 4
	frameHeaderSize   = checkedHeaderSize + crc32.Size
	// maxPayload holds a chunk, the largest write, and the map of the largest volume.
	maxPayload = 1 << 20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type frame struct {
	kind    frameKind
	number  uint64
	payload []byte
}

// frameConn is one of a link's connections. Any goroutine may send, and one receives.
type frameConn struct {
	net.Conn
	reader  *bufio.Reader
	payload []byte
	writing sync.Mutex
}

// newFrameConn takes over a socket's descriptor.
func newFrameConn(descriptor int) (*frameConn, error) {
	file := os.NewFile(uintptr(descriptor), "link")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return &frameConn{Conn: conn, reader: bufio.NewReaderSize(conn, 16<<10)}, nil
}

func checksum(header, payload []byte) uint32 {
	return crc32.Update(crc32.Checksum(header[:checkedHeaderSize], castagnoli), castagnoli, payload)
}

// send closes the connection if it fails, so no frame ever follows one that was lost.
func (c *frameConn) send(f frame) error {
	header := append(make([]byte, 0, frameHeaderSize), byte(f.kind))
	header = binary.BigEndian.AppendUint64(header, f.number)
	header = binary.BigEndian.AppendUint32(header, uint32(len(f.payload)))
	header = binary.BigEndian.AppendUint32(header, checksum(header, f.payload))
	c.writing.Lock()
	defer c.writing.Unlock()
	_ = c.SetWriteDeadline(time.Now().Add(sendTimeout)) // if this fails, so does the write
	_, err := (&net.Buffers{header, f.payload}).WriteTo(c.Conn)
	if err != nil {
		c.Close()
	}
	return err
}

// receive returns a frame whose payload is valid until the next call.
func (c *frameConn) receive() (frame, error) {
	var header [frameHeaderSize]byte
	if _, err := io.ReadFull(c.reader, header[:]); err != nil {
		return frame{}, err
	}
	length := int(binary.BigEndian.Uint32(header[9:]))
	if length > maxPayload {
		return frame{}, fmt.Errorf("a frame has %d bytes", length)
	}
	if length > len(c.payload) {
		c.payload = make([]byte, length)
	}
	f := frame{frameKind(header[0]), binary.BigEndian.Uint64(header[1:]), c.payload[:length]}
	if _, err := io.ReadFull(c.reader, f.payload); err != nil {
		return frame{}, err
	}
	if checksum(header[:], f.payload) != binary.BigEndian.Uint32(header[checkedHeaderSize:]) {
		return frame{}, errors.New("data was damaged on its way between the copies")
	}
	return f, nil
}

func errUnexpected(f frame) error {
	return fmt.Errorf("the other copy has sent a frame of kind %d out of turn", f.kind)
}

const hashSize = 8

var hashOfZeros = sync.OnceValue(func() uint64 { return xxhash.Sum64(make([]byte, delta.ChunkSize)) })

// hashRegion returns the hash of each of a region's chunks. It reads no hole.
func (d *disk) hashRegion(region int, buffer []byte) (hashes []byte, err error) {
	end := min((region+1)*chunksPerRegion, int(d.bytes/delta.ChunkSize))
	withData := -1
	for index := region * chunksPerRegion; index < end; index++ {
		if withData < index {
			withData = firstWithData(d.chunks, index)
		}
		hash := hashOfZeros()
		if withData == index {
			if err := readChunk(d.chunks, index, buffer); err != nil {
				return nil, err
			}
			hash = xxhash.Sum64(buffer)
		}
		hashes = binary.BigEndian.AppendUint64(hashes, hash)
	}
	return hashes, nil
}
