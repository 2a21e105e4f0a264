package logfile

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"rouse/internal/model/machine"
)

// readBytes bounds what one call of Next reads.
const readBytes = 256 << 10

// Dir opens a log's directory where it is now. What it returns stays valid if the directory then moves.
type Dir func() (*os.Root, error)

// Position is a place between two lines. The zero value is before the first line ever written.
type Position struct {
	Segment int
	Offset  int64
	// Line is how many lines were written before the place. It has no meaning after a Tail.
	Line int64
}

// Reader returns each line once and in order, across rotations and moves of the directory. It
// keeps no file open between calls.
type Reader struct {
	Dir Dir
	// At is where Next goes on.
	At Position
	// Lost counts the lines that rotations removed before Next came to them.
	Lost int64
	// AtEnd is set if the latest Next read all that there was.
	AtEnd bool
}

// NewReader returns a Reader at the oldest line in a directory that does not move.
func NewReader(dir string) *Reader {
	return &Reader{Dir: func() (*os.Root, error) { return os.OpenRoot(dir) }}
}

// Next returns some of the lines not yet read, and none only at the end of the log.
func (r *Reader) Next() ([]machine.LogLine, error) {
	r.AtEnd = true
	dir, err := r.Dir()
	if err != nil {
		return nil, ignoreMissing(err) // a machine that never ran has no directory
	}
	defer dir.Close()
	// The list is taken first: a segment that has a successor is complete.
	numbers := segments(dir.FS())
	for i, number := range numbers {
		if number < r.At.Segment {
			continue
		}
		lines, more, err := r.readSegment(dir, number)
		if len(lines) > 0 || err != nil {
			r.AtEnd = !more && i == len(numbers)-1
			return lines, err
		}
	}
	return nil, nil
}

// enter moves to the start of a later segment.
func (r *Reader) enter(file *os.File, number int) {
	before, known := linesBefore(file)
	if !known { // each segment that was skipped had at least a line
		before = r.At.Line + int64(number-r.At.Segment-1)
	}
	r.Lost += max(before-r.At.Line, 0)
	r.At = Position{Segment: number, Line: before}
}

// readSegment returns no lines only at the segment's end. more is false if it has read to that end.
func (r *Reader) readSegment(dir *os.Root, number int) (lines []machine.LogLine, more bool, err error) {
	file, err := dir.Open(segmentName(number))
	if err != nil {
		return nil, false, ignoreMissing(err)
	}
	defer file.Close()
	if number > r.At.Segment {
		r.enter(file, number)
	}
	for {
		data, err := io.ReadAll(io.NewSectionReader(file, r.At.Offset, readBytes))
		if err != nil {
			return nil, false, err
		}
		more = len(data) == readBytes
		whole := data[:bytes.LastIndexByte(data, '\n')+1]
		if len(whole) == 0 && more {
			whole = data // no line is this long: skip what a power cut left
		}
		for text := range strings.Lines(string(whole)) {
			if line, ok := parseLine(text); ok {
				lines = append(lines, line)
			}
		}
		r.At.Offset += int64(len(whole))
		r.At.Line += int64(len(lines))
		if len(lines) > 0 || !more {
			return lines, more, nil
		}
	}
}

// parseLine reports false for a header, and for a line that is damaged or of another version of the format.
func parseLine(line string) (machine.LogLine, bool) {
	fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 4)
	if len(fields) < 4 || fields[0] != lineVersion {
		return machine.LogLine{}, false
	}
	nanos, err := strconv.ParseInt(fields[1], 10, 64)
	return machine.LogLine{Time: time.Unix(0, nanos).UTC(), Stream: fields[2], Text: fields[3]}, err == nil
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
