package delta

import (
	"bufio"
	"errors"
	"io"
	"strings"

	"github.com/klauspost/compress/zstd"

	"rouse/internal/model/machine"
)

// An exported volume is fileHeading, and a whole delta that is compressed with zstd.
const (
	fileName    = "rouse-volume "
	fileHeading = fileName + "1\n"
	maxWindow   = 8 << 20
)

// Export writes a whole delta as a file.
func (r *Reader) Export(w io.Writer) error {
	if _, err := io.WriteString(w, fileHeading); err != nil {
		return err
	}
	compressed, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	err = r.CopyTo(compressed)
	return errors.Join(err, compressed.Close())
}

// OpenExport reads the beginning of what Export has written.
func OpenExport(file io.Reader) (*Reader, error) {
	buffered := bufio.NewReader(file)
	heading, err := buffered.Peek(len(fileHeading))
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case !strings.HasPrefix(string(heading), fileName):
		return nil, machine.Errorf(machine.ErrInvalid, "it is not a file from `rouse volumes export`")
	case string(heading) != fileHeading:
		return nil, machine.Errorf(machine.ErrInvalid, "it begins with %q, and this release reads %q: it is from a later release, or was changed as text", heading, fileHeading)
	}
	_, _ = buffered.Discard(len(fileHeading)) // they are buffered
	// With a concurrency of one, the decoder has no goroutine, and needs no Close.
	decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	if err != nil {
		return nil, err
	}
	r, err := NewReader(decompressed{decoder})
	if err == nil && !r.Whole {
		return nil, errDamaged
	}
	return r, err
}

// decompressed blames the file for the decoder's errors.
type decompressed struct{ *zstd.Decoder }

func (d decompressed) Read(p []byte) (int, error) {
	n, err := d.Decoder.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = machine.Errorf(machine.ErrInvalid, "the volume's data cannot be read: %w", err)
	}
	return n, err
}
