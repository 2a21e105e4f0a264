package logfile

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"rouse/internal/model/machine"
)

const readBytes = 256 << 10

// Reader returns each line once and in order, across rotations. It keeps no
// file open between calls. The zero position is the oldest line.
type Reader struct {
	dir     string
	segment int
	offset  int64
}

// NewReader returns a Reader at the oldest line in dir.
func NewReader(dir string) *Reader { return &Reader{dir: dir} }

// SeekTail moves to the last n lines.
func (r *Reader) SeekTail(n int) error {
	for _, number := range slices.Backward(segments(r.dir)) {
		data, err := os.ReadFile(segmentPath(r.dir, number))
		if errors.Is(err, fs.ErrNotExist) {
			return nil // rotated away, like all before it
		} else if err != nil {
			return err
		}
		start := bytes.LastIndexByte(data, '\n') + 1
		for ; n > 0 && start > 0; n-- {
			start = bytes.LastIndexByte(data[:start-1], '\n') + 1
		}
		r.segment = number
		r.offset = int64(start)
		if n == 0 {
			break
		}
	}
	return nil
}

// Next returns some of the lines not yet read, and none if there are none.
func (r *Reader) Next() ([]machine.LogLine, error) {
	// The list is taken first: a segment that has a successor is complete.
	for _, number := range segments(r.dir) {
		if number < r.segment {
			continue
		}
		if number > r.segment {
			r.segment = number
			r.offset = 0
		}
		if lines, err := r.readSegment(); len(lines) > 0 || err != nil {
			return lines, err
		}
	}
	return nil, nil
}

func (r *Reader) readSegment() (lines []machine.LogLine, err error) {
	file, err := os.Open(segmentPath(r.dir, r.segment))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.NewSectionReader(file, r.offset, readBytes))
	if err != nil {
		return nil, err
	}
	whole := data[:bytes.LastIndexByte(data, '\n')+1]
	if len(whole) == 0 && len(data) == readBytes {
		whole = data // no line is this long: skip what a power cut left
	}
	r.offset += int64(len(whole))
	for line := range strings.Lines(string(whole)) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 4)
		if len(fields) < 4 || fields[0] != lineVersion {
			continue
		}
		if nanos, err := strconv.ParseInt(fields[1], 10, 64); err == nil {
			lines = append(lines, machine.LogLine{Time: time.Unix(0, nanos).UTC(), Stream: fields[2], Text: fields[3]})
		}
	}
	return lines, nil
}
