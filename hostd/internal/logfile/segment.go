package logfile

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// headerFormat begins each segment but the first, and counts the lines of all earlier ones. So a
// reader can tell how many lines it has missed. Release 1.0.0 writes no header, and skips one.
const headerFormat = lineVersion + " after %d\n"

func segmentName(number int) string { return fmt.Sprintf("%012d.log", number) }

func segmentPath(dir string, number int) string { return filepath.Join(dir, segmentName(number)) }

// segments returns the numbers of the segments in dir, oldest first.
func segments(dir fs.FS) (numbers []int) {
	entries, _ := fs.ReadDir(dir, ".") // a machine that never ran has no directory
	for _, entry := range entries {
		if n, err := strconv.Atoi(strings.TrimSuffix(entry.Name(), ".log")); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// linesBefore reads a segment's header, if it has one.
func linesBefore(segment io.ReaderAt) (count int64, known bool) {
	const longestHeader = 32
	start := bufio.NewReaderSize(io.NewSectionReader(segment, 0, longestHeader), longestHeader)
	_, err := fmt.Fscanf(start, headerFormat, &count)
	if err != nil {
		return 0, false
	}
	return count, true
}

// headerAfter returns the header of the segment that follows the one at path, or nil if that cannot be read.
func headerAfter(path string) []byte {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	count, hasHeader := linesBefore(file)
	if hasHeader {
		count--
	}
	block := make([]byte, maxText)
	for {
		n, err := file.Read(block)
		count += int64(bytes.Count(block[:n], []byte{'\n'}))
		if err != nil {
			return fmt.Appendf(nil, headerFormat, count)
		}
	}
}
