// Package delta is the form in which a volume's data travels: to a snapshot and back, to another
// host, and into a file. A delta has the chunks that changed since a mark, or all that hold data.
//
// It is a version byte and then records, of which the first has the Header. A record is a kind, a chunk's
// index, the length of its payload, a CRC-32C of all that and of the payload, and the payload.
// Only a record says that a delta is complete, and never the end of the stream.
package delta

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"sync"
	"time"

	"rouse/internal/model/machine"
)

// ChunkSize is the unit in which changes are tracked, copied and stored.
const ChunkSize = 1 << 20

const (
	version       = 1
	maxHeader     = 4096
	recordHeading = 13
)

type kind byte

const (
	kindHeader kind = iota + 1
	kindData
	kindZeros
	kindEnd
	// kindFailure has the text of the error that kept the writer from going on.
	kindFailure
)

// Mark is a moment in a volume's life. Marks of different lineages cannot be compared.
type Mark struct {
	Lineage    string `json:"lineage"`
	Generation uint32 `json:"generation"`
}

// Header describes a delta.
type Header struct {
	// Bytes is the size of the volume, in whole chunks.
	Bytes int64 `json:"bytes"`
	// Whole is set if the chunks that the delta lacks are zeros. Otherwise they have not changed.
	Whole bool `json:"whole"`
	// Mark and TakenAt are the moment whose data the delta has.
	Mark    Mark      `json:"mark"`
	TakenAt time.Time `json:"taken_at"`
}

// Chunks returns how many chunks the volume has.
func (h Header) Chunks() int { return int(h.Bytes / ChunkSize) }

// SizeGB returns the size of the smallest volume that holds the data.
func (h Header) SizeGB() int { return int((h.Bytes + 1<<30 - 1) >> 30) }

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	zeros      [ChunkSize]byte
)

// IsZeros reports whether a chunk has no data.
func IsZeros(chunk []byte) bool { return bytes.Equal(chunk, zeros[:len(chunk)]) }

// Write writes a delta whose chunks come from produce, which calls add in the order of their
// indexes. A nil chunk stands for zeros. An error from produce goes to the reader, and not to the caller.
func Write(w io.Writer, header Header, produce func(add func(index int, chunk []byte) error) error) error {
	encoded, err := json.Marshal(header)
	if err != nil {
		return err
	}
	if _, err := w.Write([]byte{version}); err != nil {
		return err
	}
	if err := writeRecord(w, kindHeader, 0, encoded); err != nil {
		return err
	}
	err = produce(func(index int, chunk []byte) error {
		switch {
		case !IsZeros(chunk):
			return writeRecord(w, kindData, index, chunk)
		case header.Whole:
			return nil
		}
		return writeRecord(w, kindZeros, index, nil)
	})
	if err != nil {
		return writeRecord(w, kindFailure, 0, fmt.Appendf(nil, "%.1000s", err))
	}
	return writeRecord(w, kindEnd, 0, nil)
}

func writeRecord(w io.Writer, k kind, index int, payload []byte) error {
	heading := []byte{byte(k)}
	heading = binary.BigEndian.AppendUint32(heading, uint32(index))
	heading = binary.BigEndian.AppendUint32(heading, uint32(len(payload)))
	heading = binary.BigEndian.AppendUint32(heading, checksum(heading, payload))
	if _, err := w.Write(heading); err != nil {
		return err
	}
	_, err := w.Write(payload)
	return err
}

func checksum(heading, payload []byte) uint32 {
	return crc32.Update(crc32.Checksum(heading, castagnoli), castagnoli, payload)
}

var (
	errDamaged  = machine.Errorf(machine.ErrInvalid, "the volume's data is damaged")
	errCutShort = machine.Errorf(machine.ErrInvalid, "the volume's data is cut short")
)

// Reader reads a delta, and trusts nothing in it.
type Reader struct {
	Header
	from   io.Reader
	buffer []byte
}

// NewReader reads a delta's header.
func NewReader(from io.Reader) (*Reader, error) {
	r := &Reader{from: from, buffer: make([]byte, ChunkSize)}
	if err := r.fill(r.buffer[:1]); err != nil {
		return nil, err
	}
	if r.buffer[0] != version {
		return nil, machine.Errorf(machine.ErrInvalid, "the volume's data has format %d, and this release reads %d", r.buffer[0], version)
	}
	k, _, payload, err := r.readRecord()
	if err != nil {
		return nil, err
	}
	if k != kindHeader || len(payload) > maxHeader || json.Unmarshal(payload, &r.Header) != nil {
		return nil, errDamaged
	}
	if r.Bytes <= 0 || r.Bytes%ChunkSize != 0 || r.Bytes > machine.MaxVolumeGB<<30 {
		return nil, errDamaged
	}
	return r, nil
}

// Each calls use for each chunk, in the order of their indexes, and returns nil only if the delta
// was complete. A nil chunk stands for zeros, and any other is valid only during the call.
func (r *Reader) Each(use func(index int, chunk []byte) error) error {
	for next := 0; ; {
		k, index, payload, err := r.readRecord()
		switch {
		case err != nil:
			return err
		case k == kindEnd:
			return nil
		case k == kindFailure:
			return errors.New(string(payload))
		case index < next || index >= r.Chunks():
			return errDamaged
		case k == kindZeros:
			payload = nil
		case k != kindData || len(payload) != ChunkSize:
			return errDamaged
		}
		if err := use(index, payload); err != nil {
			return err
		}
		next = index + 1
	}
}

// CopyTo writes the delta again.
func (r *Reader) CopyTo(w io.Writer) error { return Write(w, r.Header, r.Each) }

func (r *Reader) readRecord() (k kind, index int, payload []byte, err error) {
	var heading [recordHeading]byte
	if err := r.fill(heading[:]); err != nil {
		return 0, 0, nil, err
	}
	length := binary.BigEndian.Uint32(heading[5:])
	if length > ChunkSize {
		return 0, 0, nil, errDamaged
	}
	payload = r.buffer[:length]
	if err := r.fill(payload); err != nil {
		return 0, 0, nil, err
	}
	if checksum(heading[:9], payload) != binary.BigEndian.Uint32(heading[9:]) {
		return 0, 0, nil, errDamaged
	}
	return kind(heading[0]), int(binary.BigEndian.Uint32(heading[1:])), payload, nil
}

func (r *Reader) fill(p []byte) error {
	_, err := io.ReadFull(r.from, p)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errCutShort
	}
	return err
}

// Source writes a delta: the changes since a mark if it knows that one, and otherwise a whole delta.
type Source func(ctx context.Context, since Mark, w io.Writer) error

// Read calls use with the source's delta, and returns when both have ended.
func (s Source) Read(ctx context.Context, since Mark, use func(*Reader) error) error {
	ctx, cancel := context.WithCancel(ctx)
	from, to := io.Pipe()
	var writing sync.WaitGroup
	defer writing.Wait()
	defer func() { _ = from.Close() }() // it cannot fail
	defer cancel()
	defer context.AfterFunc(ctx, func() { to.CloseWithError(context.Cause(ctx)) })()
	writing.Go(func() { to.CloseWithError(s(ctx, since, to)) })
	r, err := NewReader(from)
	if err != nil {
		return err
	}
	return use(r)
}
