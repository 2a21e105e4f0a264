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

// readBytes bounds what one call of Next reads.
const readBytes = 256 << 10

// Reader returns each line once and in order, across rotations. It keeps no
// file open between calls.
type Reader struct {
	dir     string
	segment int
	offset  int64
}

// NewReader returns a Reader at the oldest line in dir.
func NewReader(dir string) *Reader { return &Reader{dir: dir} }

// Tail returns the last n lines, and perhaps some that were written meanwhile. Next goes on after them.
func (r *Reader) Tail(n int) (lines []machine.LogLine, err error) {
	if err := r.SeekTail(n); err != nil {
		return nil, err
	}
	for {
		more, err := r.Next()
		lines = append(lines, more...)
		if err != nil || len(more) == 0 || len(lines) >= n {
			return lines, err
		}
	}
}

// SeekTail moves to the first of the last n lines.
func (r *Reader) SeekTail(n int) error {
	for _, number := range slices.Backward(segments(r.dir)) {
		data, err := os.ReadFile(segmentPath(r.dir, number))
		if errors.Is(err, fs.ErrNotExist) {
			return nil // the segment was removed by a rotation, as were all older ones
		}
		if err != nil {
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

// Next returns some of the lines not yet read, and none only at the end of the log.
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
	}
	if err != nil {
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
		if parsed, ok := parseLine(line); ok {
			lines = append(lines, parsed)
		}
	}
	return lines, nil
}

// parseLine reports false for a line that is damaged, or of another version of the format.
func parseLine(line string) (machine.LogLine, bool) {
	fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 4)
	if len(fields) < 4 || fields[0] != lineVersion {
		return machine.LogLine{}, false
	}
	nanos, err := strconv.ParseInt(fields[1], 10, 64)
	return machine.LogLine{Time: time.Unix(0, nanos).UTC(), Stream: fields[2], Text: fields[3]}, err == nil
}
