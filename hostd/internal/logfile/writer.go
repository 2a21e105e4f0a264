// Package logfile keeps a machine's output in numbered segments, of which only
// the newest few stay. A line is "1 UNIXNANO STREAM TEXT", where 1 is the
// format's version. One process writes; any number read.
package logfile

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"rouse/internal/base/plaintext"
	"rouse/internal/model/machine"
)

const (
	lineVersion  = "1"
	segmentBytes = 4 << 20
	keptSegments = 3
	// maxText is the length at which a line is split.
	maxText = 16 << 10
	// bytesPerSecond bounds the rate of each stream. A program that prints faster is made to wait.
	bytesPerSecond = 16 << 20
)

// Writer appends lines. It drops the lines that it cannot write: a full disk must not
// block or kill the program that prints them.
type Writer struct {
	dir string

	mu   sync.Mutex // guards the rest
	file *os.File
	size int64
	// header goes before the first line of the open segment.
	header []byte
}

// NewWriter returns a Writer that opens dir at its first line.
func NewWriter(dir string) *Writer { return &Writer{dir: dir} }

// Copy logs everything in r under the stream's name, until r ends.
func (w *Writer) Copy(stream string, r io.Reader) {
	lines := bufio.NewReaderSize(r, maxText)
	var batch []byte
	var limiter rateLimiter
	for {
		text, err := plaintext.ReadLine(lines)
		if len(text) > 0 {
			batch = appendLine(batch, stream, bytes.TrimRight(text, "\r\n"))
		}
		ahead, _ := lines.Peek(lines.Buffered())
		if !bytes.Contains(ahead, []byte{'\n'}) { // the next read may block
			w.write(batch)
			limiter.wait(len(batch))
			batch = batch[:0]
		}
		if err != nil {
			return
		}
	}
}

// rateLimiter keeps a stream to bytesPerSecond, with a burst of one second's worth.
type rateLimiter struct {
	// next is when the bytes so far would have been written at that rate.
	next time.Time
}

func (l *rateLimiter) wait(written int) {
	if earliest := time.Now().Add(-time.Second); l.next.Before(earliest) {
		l.next = earliest
	}
	l.next = l.next.Add(time.Duration(written) * time.Second / bytesPerSecond)
	time.Sleep(time.Until(l.next))
}

// Note logs a line from Rouse itself, such as how a run ended.
func (w *Writer) Note(text string) { w.Line(machine.StreamRouse, text) }

// Line logs one line under the stream's name.
func (w *Writer) Line(stream, text string) {
	w.write(appendLine(nil, stream, []byte(strings.ReplaceAll(text, "\n", " "))))
}

// Close closes the open segment.
func (w *Writer) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closeLocked()
}

func appendLine(dst []byte, stream string, text []byte) []byte {
	return fmt.Appendf(dst, "%s %d %s %s\n", lineVersion, time.Now().UnixNano(), stream, text)
}

func (w *Writer) write(lines []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(lines) == 0 {
		return
	}
	if w.file == nil {
		if err := w.openLocked(); err != nil {
			return
		}
	}
	if w.size == 0 {
		lines = slices.Concat(w.header, lines)
	}
	if _, err := w.file.Write(lines); err != nil {
		_ = w.file.Truncate(w.size) // otherwise a partial line would be joined to the next line
		return
	}
	w.size += int64(len(lines))
	if w.size >= segmentBytes {
		w.closeLocked()
	}
}

func (w *Writer) closeLocked() {
	if w.file != nil {
		_ = w.file.Close()
		w.file = nil
	}
}

// openLocked opens the newest segment, or begins the next if that is full.
func (w *Writer) openLocked() error {
	if err := os.MkdirAll(w.dir, 0o700); err != nil {
		return err
	}
	numbers := segments(os.DirFS(w.dir))
	current := 1
	w.size = 0
	if len(numbers) > 0 {
		current = numbers[len(numbers)-1]
		if info, err := os.Stat(segmentPath(w.dir, current)); err == nil && info.Size() < segmentBytes {
			w.size = info.Size()
		} else {
			current++
		}
	}
	if w.size == 0 {
		w.header = headerAfter(segmentPath(w.dir, current-1))
	}
	for _, n := range numbers {
		if n <= current-keptSegments {
			_ = os.Remove(segmentPath(w.dir, n)) // tried again at the next rotation
		}
	}
	var err error
	w.file, err = os.OpenFile(segmentPath(w.dir, current), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	return err
}
