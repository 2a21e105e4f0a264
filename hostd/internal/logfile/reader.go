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

// Tail returns the last n lines, and perhaps some that were written meanwhile. It neither reads nor
// returns what is older than since. Next goes on after the lines.
func (r *Reader) Tail(n int, since time.Time) (lines []machine.LogLine, err error) {
	if err := r.seekTail(n, since); err != nil {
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

// seekTail moves to the first line that Tail returns.
func (r *Reader) seekTail(n int, since time.Time) error {
	wanted := func(line []byte) bool {
		n--
		if n < 0 || since.IsZero() {
			return n >= 0
		}
		parsed, ok := parseLine(string(line))
		return !ok || !parsed.Time.Before(since)
	}
	for _, number := range slices.Backward(segments(r.dir)) {
		offset, err := scanBackward(segmentPath(r.dir, number), wanted)
		if errors.Is(err, fs.ErrNotExist) {
			return nil // the segment was removed by a rotation, as were all older ones
		}
		if err != nil {
			return err
		}
		r.segment = number
		r.offset = offset
		if offset > 0 {
			break
		}
	}
	return nil
}

// scanBackward calls wanted with a file's whole lines, last first. It returns the offset after the first line that is not wanted.
func scanBackward(path string, wanted func(line []byte) bool) (offset int64, err error) {
	const blockBytes = 2 * maxText // more than any line
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	if offset, err = file.Seek(0, io.SeekEnd); err != nil {
		return 0, err
	}
	for buffer := make([]byte, blockBytes); offset > 0; {
		start := max(offset-blockBytes, 0)
		block := buffer[:offset-start]
		if _, err := file.ReadAt(block, start); err != nil {
			return 0, err
		}
		end := bytes.LastIndexByte(block, '\n') + 1
		for end > 0 {
			begin := bytes.LastIndexByte(block[:end-1], '\n') + 1
			if begin == 0 && start > 0 && end < len(block) { // the line begins in an earlier block
				break
			}
			if !wanted(block[begin:end]) {
				return start + int64(end), nil
			}
			end = begin
		}
		offset = start + int64(end)
	}
	return 0, nil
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
