package logfile

import (
	"bytes"
	"context"
	"io"
	"os"
	"slices"
	"time"

	"rouse/internal/model/machine"
)

// maxDisorder is how much older than the line before it a line is taken to be at most. Each
// stream dates its lines before it waits for the file.
const maxDisorder = time.Second

// Tail returns the last n lines that match a filter, and reads no further back than it has to.
// It also stops at the first line that is older than horizon, which may be zero. Next goes on after
// the last line that the log had, whether or not that matched.
func (r *Reader) Tail(ctx context.Context, n int, filter machine.LogFilter, horizon time.Time) (lines []machine.LogLine, err error) {
	dir, err := r.Dir()
	if err != nil {
		return nil, ignoreMissing(err)
	}
	defer dir.Close()
	if oldest := filter.Since.Add(-maxDisorder); oldest.After(horizon) {
		horizon = oldest
	}
	searching := true
	visit := func(text []byte) bool {
		line, ok := parseLine(string(text))
		tooOld := ok && line.Time.Before(horizon)
		if ok && !tooOld && len(lines) < n && filter.Matches(line) {
			lines = append(lines, line)
		}
		searching = len(lines) < n && !tooOld && ctx.Err() == nil
		return searching
	}
	for _, number := range slices.Backward(segments(dir.FS())) {
		end, err := scanBackward(dir, number, visit)
		if ignoreMissing(err) != nil {
			return nil, err
		}
		if number > r.At.Segment {
			r.At = Position{Segment: number, Offset: end}
		}
		if !searching {
			break
		}
	}
	slices.Reverse(lines)
	return lines, nil
}

// scanBackward calls visit with a segment's whole lines, last first, until visit returns false. It
// returns the offset after the last whole line.
func scanBackward(dir *os.Root, number int, visit func(line []byte) bool) (lastEnd int64, err error) {
	const blockBytes = 2 * maxText // more than any line
	file, err := dir.Open(segmentName(number))
	if err != nil {
		return 0, err
	}
	defer file.Close()
	offset, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return 0, err
	}
	buffer := make([]byte, blockBytes)
	for offset > 0 {
		start := max(offset-blockBytes, 0)
		block := buffer[:offset-start]
		if _, err := file.ReadAt(block, start); err != nil {
			return 0, err
		}
		end := bytes.LastIndexByte(block, '\n') + 1
		if lastEnd == 0 && end > 0 {
			lastEnd = start + int64(end)
		}
		for end > 0 {
			begin := bytes.LastIndexByte(block[:end-1], '\n') + 1
			if begin == 0 && start > 0 && end < len(block) { // the line begins in an earlier block
				break
			}
			if !visit(block[begin:end]) {
				return lastEnd, nil
			}
			end = begin
		}
		offset = start + int64(end)
	}
	return lastEnd, nil
}
